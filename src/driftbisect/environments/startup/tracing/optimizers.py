"""Records what each optimizer is given, its settings, and a sample of what it does with them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import asked_settings
from .models import Models, Tensor
from .shards import local_part, master_copy, place_in
from .summaries import Summary, dtype_of, sample
from .trace_writer import TraceWriter
from .weights import Weights

# The settings that enter an update's formula. The others only choose how it is computed.
_SETTINGS = (
    *("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "amsgrad"),
    *("maximize", "bias_correction", "correct_bias", "alpha", "rho", "lr_decay", "decay_rate"),
)
# By the function that steps: its formula, and the attribute that turns Adam into AdamW.
_FORMULAS = {
    "torch.optim.sgd.SGD.step": ("SGD", ""),
    "torch.optim.adam.Adam.step": ("Adam", ""),
    "torch.optim.adamw.AdamW.step": ("AdamW", ""),
    "apex.optimizers.fused_adam.FusedAdam.step": ("Adam", "adam_w_mode"),
    "deepspeed.ops.adam.fused_adam.FusedAdam.step": ("Adam", "adam_w_mode"),
    "deepspeed.ops.adam.cpu_adam.DeepSpeedCPUAdam.step": ("Adam", "adam_w_mode"),
}
_STATE = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer")
# After the traced steps, this many weights stand for all.
FOLLOWED_WEIGHTS = 8


@dataclass(frozen=True)
class _Piece:
    """What an optimizer holds of one parameter."""

    name: str
    # The optimizer's tensor, and where in it the parameter lies if it holds several.
    tensor: Tensor
    place: slice | None = None

    def of(self, torch: Any, like_the_tensor: Tensor) -> Tensor:
        local = local_part(torch, like_the_tensor).detach()
        return local.reshape(-1)[self.place] if self.place else local


class Optimizers:
    def __init__(self, torch: Any, models: Models, weights: Weights, writer: TraceWriter) -> None:
        self._torch, self._models, self._weights, self._writer = torch, models, weights, writer
        # Optimizers and their groups of parameters in the order of their first steps, by id.
        self._optimizers: dict[int, tuple[int, Any]] = {}
        self._groups: dict[int, tuple[str, Any]] = {}
        self._pieces: dict[int, list[_Piece]] = {}
        # By the id of a parameter: which call of the step has clipped its gradient, and how.
        self._clipped: dict[int, dict[str, Any]] = {}
        self._sampled: set[str] = set()
        self._followed: list[_Piece] = []
        # For each optimizer that is stepping, the samples that still lack the new weights.
        self._open: dict[int, list[tuple[_Piece, list[Tensor], dict[str, Any]]]] = {}

    def clips(self, parameters: list[Tensor], **how: Any) -> None:
        """Take note that the job clips the gradients of these parameters together."""
        clip = {"clipped_with": self._name_of(parameters[0]), **how}
        self._clipped.update(dict.fromkeys(map(id, parameters), clip))

    def before_step(self, optimizer: Any, in_full: bool) -> None:
        for group in (group for group in optimizer.param_groups if group["params"]):
            label = self._label(optimizer, group)
            self._writer.add("settings", label, **self._settings(optimizer, group))
            for tensor in group["params"] if in_full else ():
                for piece in self._pieces_of(tensor):
                    self._record(optimizer, label, piece)

    def after_step(self, optimizer: Any) -> None:
        for piece, samples, facts in self._open.pop(id(optimizer), ()):
            after = sample(self._torch, piece.of(self._torch, piece.tensor)).double()
            values = self._torch.cat([after, *(one.to(after.device) for one in samples)])
            summary = Summary((len(after),), dtype_of(piece.tensor), values)
            self._writer.add("sample", piece.name, "", summary, **facts)

    def record_followed_weights(self) -> None:
        """Record a few values of a few weights, which shows cheaply how far two runs drift."""
        if not self._followed:
            pieces = [piece for own in self._pieces.values() for piece in own]
            stepped = sorted((p for p in pieces if p.name in self._sampled), key=lambda p: p.name)
            self._followed = stepped[:: max(1, len(stepped) // FOLLOWED_WEIGHTS)]
        try:
            samples = [sample(self._torch, p.of(self._torch, p.tensor)) for p in self._followed]
            values = self._torch.cat(samples)
        except (RuntimeError, ValueError):
            return  # there are none, or they are offloaded
        self._writer.record("some weights", "", " ".join(p.name for p in self._followed), values)

    def _record(self, optimizer: Any, group: str, piece: _Piece) -> None:
        torch, tensor = self._torch, piece.tensor
        facts = {"group": group, **self._clipped.get(id(tensor), {})}
        if tensor.grad is None:
            self._writer.add("no gradient", piece.name, **facts)
            return
        try:
            weight, gradient = piece.of(torch, tensor), piece.of(torch, tensor.grad)
        except ValueError:
            self._writer.add("no gradient", piece.name, **facts)
            return
        summary = self._writer.summarize(gradient)
        if not summary:
            return
        # A fused optimizer takes fp16's loss scale out of the gradient itself.
        scale = getattr(optimizer, "grad_scale", None)
        scale = 1.0 if scale is None else scale.to(gradient.device)
        total = Summary(summary.shape, summary.dtype, summary.values / scale)
        self._writer.add("total gradient", piece.name, "", total, **facts)

        samples = [sample(torch, weight).to(torch.float64, copy=True)]
        samples.append(sample(torch, gradient).double() / scale)
        state = {} if piece.name in self._sampled else optimizer.state.get(tensor, {})
        moments = [n for n in _STATE if getattr(state.get(n), "shape", None) == tensor.shape]
        for name in moments:
            samples.append(sample(torch, piece.of(torch, state[name])).to(torch.float64, copy=True))
        facts = {"group": group, "moments": moments, "steps": float(state.get("step", 0))}
        self._sampled.add(piece.name)
        self._open.setdefault(id(optimizer), []).append((piece, samples, facts))

    def _settings(self, optimizer: Any, group: dict[str, Any]) -> dict[str, Any]:
        step = inspect.unwrap(type(optimizer).step)
        function = f"{step.__module__}.{step.__qualname__}"
        formula, switch = _FORMULAS.get(function, (type(optimizer).__name__, ""))
        if function in _FORMULAS and formula == "Adam":
            is_decoupled = group.get("decoupled_weight_decay") or getattr(optimizer, switch, False)
            formula = "AdamW" if is_decoupled else formula
        settings = {name: _plain(group[name]) for name in _SETTINGS if name in group}
        engine, clip = self._models.engine, self._clipped.get(id(group["params"][0]), {})
        if engine and engine.basic_optimizer is optimizer:
            clip = {"max_grad_norm": engine.gradient_clipping()}
        if "max_grad_norm" in clip:
            settings["max_grad_norm"] = float(clip["max_grad_norm"])
        return {
            "formula": formula,
            "is_known": function in _FORMULAS,
            "settings": settings,
            "asked": asked_settings.BY_OPTIMIZER.get(optimizer, {}),
        }

    def _label(self, optimizer: Any, group: dict[str, Any]) -> str:
        """Number the optimizer and the group. ZeRO shows an optimizer only one group at a time."""
        number = self._optimizers.setdefault(id(optimizer), (len(self._optimizers) + 1, optimizer))
        label = f"{number[0]}.{len(self._groups) + 1}"
        return self._groups.setdefault(id(group), (label, group))[0]

    def _name_of(self, parameter: Tensor) -> str:
        return self._models.parameters.get(id(parameter), [""])[0]

    def _pieces_of(self, tensor: Tensor) -> list[_Piece]:
        if id(tensor) not in self._pieces:
            self._pieces[id(tensor)] = list(self._find_pieces(tensor)) or [
                _Piece(self._weights.name_of_shard(tensor), tensor)
            ]
        return self._pieces[id(tensor)]

    def _find_pieces(self, tensor: Tensor) -> Iterator[_Piece]:
        if name := self._name_of(tensor):
            yield _Piece(name, tensor)
            return
        for name, parameter in self._models.parameters.values():
            try:
                copy = master_copy(self._torch, parameter, self._models.engine)
            except (KeyError, ValueError):
                continue  # ZeRO-3 does not train it, or keeps it on NVMe
            if copy and (place := place_in(tensor, copy[0])):
                yield _Piece(name, tensor, place)


def _plain(setting: Any) -> Any:
    """Return a setting as JSON holds it. One that is a tensor may change in place."""
    if isinstance(setting, (tuple, list)):
        return list(map(_plain, setting))
    return setting if isinstance(setting, (bool, str, type(None))) else float(setting)
