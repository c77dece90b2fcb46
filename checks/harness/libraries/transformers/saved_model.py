"""Saves a tiny model of any causal architecture, loads it, and computes what it means.

No quantity depends on the names of parameters, which releases change.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ... import decoding, models, settings, shrinking
from ...cases import Skip
from ...stack import Model, Tensor, np, torch, transformers

SIZE = shrinking.Size()
BLUEPRINT = models.Blueprint(hidden=SIZE.hidden)
MOST_PARAMETERS = 1_500_000
# The prompt ends just short of the original context length, and decoding goes past it.
PROMPT, NEW = shrinking.ORIGINAL_POSITIONS - 2, 5
SHORT = 12
# The length of the gradient step. It changes the logits by about a tenth.
STEP = 0.1
# Sizes that some default configs leave unset, although their models need them.
_UNSET_SIZES = {
    "head_dim": SIZE.hidden // shrinking.HEADS,
    "num_key_value_heads": shrinking.HEADS,
    "n_routed_experts": shrinking.EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "attn_layer_indices": [1],
}


@dataclass
class Loaded:
    model: Model
    # The same with eager attention. It is the model itself where that is the default.
    eager: Model


def causal_architectures() -> list[str]:
    """Return the model types that AutoModelForCausalLM knows on this stack."""
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    return sorted(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def save_default(folder: Path, architecture: str) -> None:
    """Save a tiny model with the architecture's default options, as this stack writes them."""
    defaults = models.config_from({"model_type": architecture}).to_dict()
    fields = shrinking.shrink(
        {**defaults, "model_type": architecture}, replace(SIZE, every_window=True)
    )
    fields.update({k: size for k, size in _UNSET_SIZES.items() if fields.get(k, size) is None})
    common = transformers.PretrainedConfig().to_dict().items()
    for name, nested in fields.items():
        if name.endswith("_config") and nested:  # some refuse the fields that every config has
            fields[name] = {
                key: value for key, value in nested.items() if (key, value) not in common
            }
    if "is_decoder" in fields:
        fields["is_decoder"] = True  # or BERT and its kin are not causal
    _save(folder, fields)


def save(folder: Path, fields: dict[str, Any]) -> None:
    """Save a tiny model for the fields of a real config.json, whose spelling is kept.

    Saving would write them in this stack's spelling, and add its defaults. A published file has
    neither, and it is such a file that must keep its meaning.
    """
    fields = _save(folder, models.shrunk(fields, SIZE))
    (folder / "config.json").write_text(json.dumps(fields, indent=2))


def _save(folder: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Save the model, or else its nested text model. Return the fields of what was saved."""
    try:
        model = _build(fields)
    except (AttributeError, ValueError):
        text = models.text_model(fields)
        if not text:
            raise
        return _save(folder, text)
    with _hiding("deepspeed"):
        model.save_pretrained(folder)
    return fields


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


def _build(fields: dict[str, Any]) -> Model:
    start_afresh()
    with _refusing_a_large_model():
        model = transformers.AutoModelForCausalLM.from_config(models.config_from(fields))
    fill(dict(model.named_parameters()))
    # A saved buffer of zeros, such as a router's bias, would look the same if it were not loaded.
    saved = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    fill({name: b for name, b in buffers.items() if b.is_floating_point() and not b.any()})
    return model


@contextlib.contextmanager
def _refusing_a_large_model() -> Iterator[None]:
    """Stop a model that did not shrink while it is being built, before it fills the memory."""
    sizes = []

    def count(module: Model, name: str, parameter: Tensor) -> None:
        sizes.append(parameter.numel())
        if sum(sizes) > MOST_PARAMETERS:
            where = f"{type(module).__name__}.{name} has the shape {list(parameter.shape)}"
            raise Skip(f"the architecture cannot be built small: {where}")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def fill(tensors: dict[str, Tensor]) -> None:
    """Give the tensors seeded values. None stays zero or one, as some do when initialised."""
    for name, tensor in tensors.items():
        tensor.data.copy_(models.weights(name, tuple(tensor.shape), BLUEPRINT))


def start_afresh() -> None:
    """Make what follows repeatable, even if it draws weights that the stack failed to load."""
    seed = int(models.generator("drift").randint(2**31))
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    # This also fills memory that nothing has written with NaN.
    torch.set_deterministic_debug_mode("warn")
    torch.backends.cudnn.allow_tf32 = False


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


def nudge(loaded: Loaded) -> None:
    """Move each weight by about one unit in its last place, so that all rounding falls anew.

    A run in float64 would not do: most models compute some parts in float32 whatever their dtype.
    """
    for model in {loaded.model, loaded.eager}:
        signs = torch.Generator().manual_seed(settings.SEED)
        for weight in model.parameters():
            up = torch.rand(weight.shape, generator=signs) < 0.5
            weight.data.mul_(torch.where(up, 1 + 2.0**-23, 1 - 2.0**-23).to(weight.device))


def _text(device: str) -> decoding.Text:
    """Return rows that are padded on the left, but for the first."""
    return decoding.text(device, "left", PROMPT, NEW)


def _forward(model: Model, tokens: Tensor, **options: Any) -> Any:
    if "use_cache" in inspect.signature(model.forward).parameters:
        options["use_cache"] = False
    start_afresh()
    return model(input_ids=tokens, attention_mask=(tokens != models.PAD).long(), **options)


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


QUANTITIES = {
    "logits": logits,
    "loss": loss,
    "gradients": gradients,
    "padded logits": lambda loaded, device: padded_logits(loaded.model, device),
    "eager logits": lambda loaded, device: padded_logits(loaded.eager, device),
    "decoding": decoded,
}
