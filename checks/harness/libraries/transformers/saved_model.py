"""Saves a tiny model of any causal architecture, loads it, and computes what it means.

No quantity depends on the names of parameters, which releases change.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import decoding, models, settings, shrinking
from ...cases import Skip
from ...stack import Model, Tensor, torch, transformers
from . import heads, tiny_models
from .tiny_models import start_afresh

# The prompt ends just short of the original context length, and decoding goes past it.
PROMPT, NEW = shrinking.ORIGINAL_POSITIONS - 2, 5
SHORT = 12
# The length of the gradient step. It changes the logits by about a tenth.
STEP = 0.1


@dataclass
class Loaded:
    model: Model
    # The same with eager attention. It is the model itself where that is the default.
    eager: Model


def save_default(folder: Path, architecture: str) -> None:
    """Save a tiny model with the architecture's default options, as this stack writes them."""
    _save(folder, tiny_models.fields_of(architecture))


def save(folder: Path, fields: dict[str, Any]) -> None:
    """Save a tiny model for the fields of a real config.json, whose spelling is kept.

    Saving would write them in this stack's spelling, and add its defaults. A published file has
    neither, and it is such a file that must keep its meaning.
    """
    fields = _save(folder, models.shrunk(fields, tiny_models.SIZE))
    (folder / "config.json").write_text(json.dumps(fields, indent=2))


def _save(folder: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Save the model, or else its nested text model. Return the fields of what was saved."""
    try:
        model = tiny_models.build(transformers.AutoModelForCausalLM.from_config, fields)
    except (AttributeError, ValueError):
        text = models.text_model(fields)
        if not text:
            raise
        return _save(folder, text)
    write(folder, model)
    return fields


def write(folder: Path, model: Model) -> None:
    with _hiding("deepspeed"):
        model.save_pretrained(folder)


@contextlib.contextmanager
def _hiding(package: str) -> Iterator[None]:
    """Make a package that has not been imported look as if it were not installed.

    Saving imports DeepSpeed only to see whether its engine wraps the model. That takes three times
    as long as the rest of a case.
    """
    modules: dict[str, Any] = sys.modules
    modules.setdefault(package, None)
    try:
        yield
    finally:
        if modules[package] is None:
            del modules[package]


def load(folder: Path, device: str) -> Loaded:
    model = from_pretrained(folder, device)
    if getattr(model.config, "_attn_implementation", "eager") == "eager":
        return Loaded(model, model)
    return Loaded(model, from_pretrained(folder, device, attn_implementation="eager"))


def from_pretrained(folder: Path, device: str, **options: Any) -> Model:
    architecture = json.loads((folder / "config.json").read_bytes())["model_type"]
    known = transformers.CONFIG_MAPPING
    if architecture not in known:
        raise Skip(f"this transformers has no {architecture}")
    if known[architecture] not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Skip(f"this transformers has no causal {architecture}")
    start_afresh()
    auto = transformers.AutoModelForCausalLM
    return auto.from_pretrained(str(folder), trust_remote_code=False, **options).to(device).eval()


def nudge(*loaded: Model) -> None:
    """Move each weight by about one unit in its last place, so that all rounding falls anew.

    A run in float64 would not do: most models compute some parts in float32 whatever their dtype.
    """
    for model in set(loaded):
        signs = torch.Generator().manual_seed(settings.SEED)
        for weight in model.parameters():
            up = torch.rand(weight.shape, generator=signs) < 0.5
            weight.data.mul_(torch.where(up, 1 + 2.0**-23, 1 - 2.0**-23).to(weight.device))


def _text(device: str) -> decoding.Text:
    """Return rows that are padded on the left, but for the first."""
    return decoding.text(device, "left", PROMPT, NEW)


def _forward(model: Model, tokens: Tensor, **options: Any) -> Any:
    batch = {"input_ids": tokens, "attention_mask": (tokens != models.PAD).long()}
    return heads.call(model, batch, **options)


def logits(loaded: Loaded, device: str) -> dict[str, Tensor]:
    """Return the logits of a row within the original context length, and of one that is longer."""
    row = _text(device).tokens[:1]
    with torch.no_grad():
        short = _forward(loaded.model, row[:, :SHORT]).logits
        return {"short row": short, "long row": _forward(loaded.model, row).logits}


def padded_logits(model: Model, device: str) -> Tensor:
    """Return a batch's logits, without those at the padding, which mean nothing."""
    text = _text(device)
    with torch.no_grad():
        return _forward(model, text.tokens).logits[text.mask == 1]


def loss(loaded: Loaded, device: str) -> Tensor:
    """Return the loss that the model itself computes from labels."""
    row = _text(device).tokens[:1]
    labels = row.clone()
    labels[:, :SHORT] = -100
    with torch.no_grad():
        return _forward(loaded.model, row, labels=labels).loss


def decoded(loaded: Loaded, device: str) -> dict[str, Tensor]:
    """Return the logits of generate(): of its first step, and of those that read the cache."""
    start_afresh()
    steps = decoding.generated(loaded.model.generate, _text(device))
    return {"prefill": steps[:, 0], "decode": steps[:, 1:]}


def gradients(loaded: Loaded, device: str) -> dict[str, Tensor]:
    """Return the gradient's norm, and how a small step against it changes the logits."""
    model, row = loaded.model, _text(device).tokens[:1]
    before = _forward(model, row).logits
    torch.nn.functional.cross_entropy(before[0, :-1], row[0, 1:]).backward()
    originals = {weight: weight.data for weight in model.parameters() if weight.grad is not None}
    norm = torch.stack([weight.grad.double().norm() for weight in originals]).norm()
    try:
        for weight in originals:
            weight.data = weight.data - STEP / float(norm) * weight.grad
        with torch.no_grad():
            return {"norm": norm, "step": _forward(model, row).logits - before}
    finally:
        for weight, original in originals.items():
            weight.data, weight.grad = original, None


def optional_output(name: str) -> Callable[[Loaded, str], dict[str, Tensor]]:
    """Return the quantity for an output that each layer gives on request, as in "attentions"."""

    def quantity(loaded: Loaded, device: str) -> dict[str, Tensor]:
        with torch.no_grad():
            row = _text(device).tokens[:1, :SHORT]
            layers = _forward(loaded.eager, row, **{f"output_{name}": True})[name]
        return {f"layer {number}": tensor for number, tensor in enumerate(layers)}

    return quantity


OPTIONAL_OUTPUTS: dict[str, Callable[[Any, Any], Any]] = {
    name.replace("_", " "): optional_output(name)
    for name in ("hidden_states", "attentions", "router_logits")
}
QUANTITIES: dict[str, Callable[[Any, Any], Any]] = {
    "logits": logits,
    "loss": loss,
    "gradients": gradients,
    "padded logits": lambda loaded, device: padded_logits(loaded.model, device),
    "eager logits": lambda loaded, device: padded_logits(loaded.eager, device),
    "decoding": decoded,
}
