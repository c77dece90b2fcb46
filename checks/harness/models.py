"""Tiny models and their inputs, bit for bit the same in every release of every library."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import architectures, settings
from .adapters import api
from .cases import Skip
from .stack import Model, Tensor, np, torch, transformers

VOCABULARY = 97
HIDDEN = 32
# The least that DeepSpeed's inference kernels and its tensor slicing were written for.
WIDE = 256
PAD = 0
_DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": 2}


@dataclass(frozen=True)
class Blueprint:
    """Where the user has given a model, it takes the place of the first three fields."""

    architecture: str = "llama"
    hidden: int = HIDDEN
    positions: int = architectures.POSITIONS
    # Config fields, over those of the architecture.
    fields: dict[str, Any] = field(default_factory=dict)
    # Each changes the model's structure before it gets its weights, and may return a new model.
    edits: tuple[Callable[[Model], Model], ...] = ()
    head: str = "CausalLM"
    eager: bool = False

    @property
    def width(self) -> int:
        own = _users_fields() if settings.MODEL else {}
        return int(own.get("hidden_size") or own.get("n_embd") or self.hidden)


LLAMA = Blueprint()


def torch_dtype(dtype: str) -> Any:
    return getattr(torch, _DTYPES[dtype])


def build(dtype: str, device: str, blueprint: Blueprint = LLAMA, precision: str = "") -> Model:
    """The weights are rounded to the dtype, so a run in a higher precision starts from the same."""
    auto, made = getattr(transformers, f"AutoModelFor{blueprint.head}"), config(blueprint)
    # Fused experts have no float64.
    options = api.eager(made, attn=blueprint.eager, experts=precision == "fp64")
    pretrained = settings.MODEL and not settings.LAYERS
    if pretrained:
        model = auto.from_pretrained(settings.MODEL, config=made, **options).float().train()
    else:
        model = auto.from_config(made, **options).float()
    # By identity, with the tensors held so that none is freed and its id reused.
    kept = {id(tensor): tensor for tensor in model.parameters() if pretrained}
    for edit in blueprint.edits:
        model = edit(model) or model
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            seeded = id(parameter) in kept or hasattr(parameter, "seeded")
            values = parameter if seeded else weights(name, parameter.shape, blueprint)
            parameter.copy_(values.to(torch_dtype(dtype)))
    if precision == "fp64":
        # Some releases build a mask in the default dtype, and fill it with the least float64.
        model.register_forward_pre_hook(lambda *_: torch.set_default_dtype(torch.float64))
        model.register_forward_hook(lambda *_: torch.set_default_dtype(torch.float32))
    return model.to(device, torch_dtype(precision or dtype))


def config(blueprint: Blueprint) -> Any:
    if not settings.MODEL:
        tiny = architectures.fields(blueprint.architecture, blueprint.hidden, blueprint.positions)
        fields = {**_TOKENS, **tiny, **blueprint.fields}
    elif blueprint.fields or blueprint.head != "CausalLM":
        raise Skip("the case needs a model of its own")
    else:
        fields = _users_fields()
    if fields["model_type"] not in transformers.CONFIG_MAPPING:
        raise Skip(f"this transformers has no {fields['model_type']}")
    made = transformers.AutoConfig.for_model(**fields)
    for name, value in made.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(made, name, 0.0)
    return made


def _users_fields() -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(Path(str(settings.MODEL), "config.json").read_bytes())
    for name in ("torch_dtype", "dtype"):
        fields.pop(name, None)
    if not settings.LAYERS:
        return fields
    names = [name for name in ("num_hidden_layers", "n_layer", "n_layers") if name in fields]
    if not names:
        raise Skip("the model's config has no number of layers that can be cut")
    depth, layers = fields[names[0]], min(settings.LAYERS, fields[names[0]])
    per_layer = {
        k: v[:layers] for k, v in fields.items() if isinstance(v, list) and len(v) == depth
    }
    return {**fields, **per_layer, **_TOKENS, **dict.fromkeys(names, layers)}


def weights(name: str, shape: tuple[int, ...], blueprint: Blueprint) -> Tensor:
    deviation = min(0.1, 0.08 * math.sqrt(WIDE / blueprint.width))
    is_a_scale = len(shape) == 1 and not name.endswith("bias")
    # peft puts these into the names of the weights that it wraps.
    label = name.replace("base_model.model.", "").replace(".base_layer", "")
    return torch.tensor(deviation * generator(label).standard_normal(shape) + is_a_scale).float()


def tokens(label: str, shape: tuple[int, ...], device: str) -> Tensor:
    """The same label always gives the same tokens. None is a special token."""
    return torch.tensor(generator(label).randint(3, VOCABULARY, shape), device=device)


def generator(label: str) -> Any:
    # Unlike torch's generators and numpy's newer one, RandomState is frozen for good.
    return np.random.RandomState(zlib.crc32(label.encode(), settings.SEED))
