"""Records a model's initial weights, and how far they and its buffers move in each step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from . import initial_weights, ties
from .models import Models, Tensor, path
from .summaries import Summary, is_fractional
from .trace_writer import TraceWriter

# How Megatron and DeepSpeed mark a parameter of which each rank has another slice.
_SLICED = ("tensor_model_parallel", "ds_tensor_model_parallel", "ds_is_replaced_module")


class Weights:
    def __init__(
        self, torch: Any, models: Models, writer: TraceWriter, redraws: Mapping[str, Any]
    ) -> None:
        """`redraws` says, for some parameters, which values to give them in place of their own."""
        self._torch, self._models, self._writer, self._redraws = torch, models, writer, redraws
        # Those that have asked for a gradient at some time, as a GAN's halves do in turns.
        self.trained: set[str] = set()
        # The last summary of each weight, buffer and flat shard, by name.
        self._last: dict[str, Summary] = {}
        # The tensors that an optimizer holds, and that belong to no parameter that we know.
        self._shards: dict[int, tuple[str, Tensor]] = {}

    def add(self, parameters: Sequence[tuple[str, Tensor]]) -> None:
        """Take in the parameters of a model, before its first call."""
        for name, parameter in parameters:
            if name in self._redraws:
                self._writer.record("replaced weight", name, "", parameter)
                engine = self._models.engine
                initial_weights.redraw(self._torch, parameter, engine, *self._redraws[name])
            self._start("weight", name, parameter)
        for name, buffer in self._buffers():
            if name not in self._last and (summary := self._writer.summarize(buffer, True)):
                self._last[name] = summary
        self._writer.add(
            "model",
            "",
            trained=[name for name, p in parameters if p.requires_grad],
            frozen=[name for name, p in parameters if not p.requires_grad],
            experts=[name for name, p in parameters if getattr(p, "allreduce", True) is False],
            is_sliced=any(getattr(p, mark, False) for _, p in parameters for mark in _SLICED),
            classes={name: type(module).__name__ for name, module in self._models.named_modules()},
            tied=sorted(set(ties.named(self._models))),
        )

    def name_of_shard(self, tensor: Tensor) -> str:
        if id(tensor) not in self._shards:
            self._shards[id(tensor)] = f"the optimizer's shard {len(self._shards) + 1}", tensor
            self._start("shard", *self._shards[id(tensor)])
        return self._shards[id(tensor)][0]

    def record_updates(self) -> bool:
        """Record how far all that is trained has moved. Return whether anything has."""
        trained = [named for named in self._models.parameters.values() if named[0] in self.trained]
        moves = [self._move("update", *named) for named in [*trained, *self._shards.values()]]
        for name, buffer in self._buffers():
            self._move("buffer update", name, buffer)
        return any(move is not None and move[:-1].any() for move in moves)

    def record_frozen(self) -> None:
        """Record how far the frozen weights have moved. They may be many, so do this only once."""
        for name, parameter in self._models.parameters.values():
            if name not in self.trained:
                self._move("frozen update", name, parameter)

    def _start(self, kind: str, name: str, tensor: Tensor) -> None:
        if summary := self._writer.summarize(tensor, precise=True):
            self._writer.add(kind, name, "", summary)
            self._last[name] = summary

    def _move(self, kind: str, name: str, tensor: Tensor) -> Tensor | None:
        before = self._last.get(name)
        after = self._writer.summarize(tensor, True) if before and is_fractional(tensor) else None
        if not (before and after and before.shape == after.shape):
            return None
        moved = after.values - before.values.to(after.values.device)
        # The last value is the norm of the weight itself, which says how coarse it is.
        moved[-1] = after.values[-1]
        self._writer.add(kind, name, "", replace(after, values=moved))
        self._last[name] = after
        return moved

    def _buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Yield those that are saved with the model, such as BatchNorm's running statistics."""
        for module_name, module in self._models.named_modules():
            for name, buffer in module._buffers.items():
                is_saved = name not in getattr(module, "_non_persistent_buffers_set", ())
                if is_saved and buffer is not None and is_fractional(buffer):
                    yield path(module_name, name), buffer
