"""Tiny models and their inputs, bit for bit the same in every release of every library."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import architectures
from .cases import Skip
from .stack import Model, Tensor, np, torch, transformers

VOCABULARY = 97
HIDDEN = 32
# The least that DeepSpeed's inference kernels were written for.
WIDE = 256
PAD = 0
_DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Blueprint:
    architecture: str = "llama"
    hidden: int = HIDDEN
    # Config fields, over those of the architecture.
    fields: dict[str, Any] = field(default_factory=dict)
    # Each changes the model's structure, before it gets its weights.
    edits: tuple[Callable[[Model], None], ...] = ()


LLAMA = Blueprint()


def torch_dtype(dtype: str) -> Any:
    return getattr(torch, _DTYPES[dtype])


def build(dtype: str, device: str, blueprint: Blueprint = LLAMA, precision: str = "") -> Model:
    """The weights are rounded to the dtype, so a run in a higher precision starts from the same."""
    model = transformers.AutoModelForCausalLM.from_config(config(blueprint))
    for edit in blueprint.edits:
        edit(model)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if not hasattr(parameter, "seeded"):
                parameter.copy_(weights(name, parameter.shape, blueprint).to(torch_dtype(dtype)))
    if precision == "fp64":
        # Some releases build a mask in the default dtype, and fill it with the least float64.
        model.register_forward_pre_hook(lambda *_: torch.set_default_dtype(torch.float64))
        model.register_forward_hook(lambda *_: torch.set_default_dtype(torch.float32))
    return model.to(device, torch_dtype(precision or dtype))


def config(blueprint: Blueprint) -> Any:
    if blueprint.architecture not in transformers.CONFIG_MAPPING:
        raise Skip(f"this transformers has no {blueprint.architecture}")
    made = transformers.AutoConfig.for_model(
        blueprint.architecture,
        **{
            "vocab_size": VOCABULARY,
            "pad_token_id": PAD,
            "bos_token_id": 1,
            "eos_token_id": 2,
            **architectures.fields(blueprint.architecture, blueprint.hidden),
            **blueprint.fields,
        },
    )
    for name, value in made.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(made, name, 0.0)
    return made


def weights(name: str, shape: tuple[int, ...], blueprint: Blueprint) -> Tensor:
    deviation = 0.1 if blueprint.hidden < WIDE else 0.08
    is_a_scale = len(shape) == 1 and not name.endswith("bias")
    return torch.tensor(deviation * generator(name).standard_normal(shape) + is_a_scale).float()


def tokens(label: str, shape: tuple[int, ...], device: str) -> Tensor:
    """The same label always gives the same tokens. None is a special token."""
    return torch.tensor(generator(label).randint(3, VOCABULARY, shape), device=device)


def generator(label: str) -> Any:
    # Unlike torch's generators and numpy's newer one, RandomState is frozen for good.
    return np.random.RandomState(zlib.crc32(label.encode()))
