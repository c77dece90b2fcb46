"""Builds tiny models and their inputs, bit for bit the same in every release of every library."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import architectures, settings, shrinking
from .cases import Skip
from .stack import Model, Tensor, np, torch, transformers

VOCABULARY = shrinking.VOCABULARY
HIDDEN = 32
# The smallest hidden size that DeepSpeed's inference kernels and tensor slicing were written for.
WIDE = 256
PAD = 0
_DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": 2}
# A digest of the start of each tensor that build() has filled in this process.
_initial_weights: set[bytes] = set()


@dataclass(frozen=True)
class Blueprint:
    """Describes the model to build. With --model, the user's replaces the first three fields."""

    architecture: str = "llama"
    hidden: int = HIDDEN
    positions: int = architectures.POSITIONS
    # Config fields that override those of the architecture.
    fields: dict[str, Any] = field(default_factory=dict)
    # Each changes the model's structure before it gets its weights, and may return a new model.
    edits: tuple[Callable[[Model], Model], ...] = ()
    # The end of the name of the AutoModelFor... class.
    head: str = "CausalLM"
    # Whether to ask for eager attention, in place of the release's default.
    eager: bool = False

    @property
    def width(self) -> int:
        """The hidden size of the model that will be built."""
        own = _users_fields() if settings.MODEL and not settings.TINY else {}
        return int(own.get("hidden_size") or own.get("n_embd") or self.hidden)

    @property
    def tiny_fields(self) -> dict[str, Any]:
        """The fields of the tiny model's config.json."""
        tiny = architectures.fields(self.architecture, self.hidden, self.positions)
        return {**_TOKENS, **tiny, **self.fields}


LLAMA = Blueprint()
# No number of ranks divides the size of these layers, so their shards are padded.
ODD_WIDTH = Blueprint(fields={"intermediate_size": 37, "mlp_bias": True})


def torch_dtype(dtype: str) -> Any:
    return getattr(torch, _DTYPES[dtype])


def build(dtype: str, device: str, blueprint: Blueprint = LLAMA, precision: str = "") -> Model:
    """Build the model with seeded weights, or with the user's pretrained ones.

    The weights are rounded to `dtype` and then held in `precision`, which defaults to `dtype`. So a
    run in a higher precision starts from exactly the same values.
    """
    auto = getattr(transformers, f"AutoModelFor{blueprint.head}")
    model_config = config(blueprint)
    # Fused experts have no float64.
    options = _eager_options(model_config, attn=blueprint.eager, experts=precision == "fp64")
    pretrained = settings.MODEL and not settings.LAYERS
    if pretrained:
        model = auto.from_pretrained(settings.MODEL, config=model_config, **options).float().train()
    else:
        model = auto.from_config(model_config, **options).float()
    # Pretrained tensors keep their values. Holding them here stops an edit from freeing one, after
    # which a new tensor could get its id.
    kept = {}
    if pretrained:
        kept = {id(tensor): tensor for tensor in model.parameters()}
    for edit in blueprint.edits:
        model = edit(model) or model
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            seeded = id(parameter) in kept or hasattr(parameter, "seeded")
            values = parameter if seeded else weights(name, parameter.shape, blueprint)
            parameter.copy_(values.to(torch_dtype(dtype)))
            note_initial_weights(values)
    if precision == "fp64":
        # Some releases build a mask in the default dtype, and fill it with the least float64.
        model.register_forward_pre_hook(lambda *_: torch.set_default_dtype(torch.float64))
        model.register_forward_hook(lambda *_: torch.set_default_dtype(torch.float32))
    return model.to(device, torch_dtype(precision or dtype))


def float_buffers(model: Model) -> dict[str, Tensor]:
    """Return the floating-point buffers.

    Scalars are left out: they are the fill values of masks, which are meant to follow the dtype.
    """
    return {name: b for name, b in model.named_buffers() if b.is_floating_point() and b.ndim}


def note_initial_weights(values: Tensor) -> None:
    """Make one tensor part of `digest_of_initial_weights`."""
    start = values.detach().flatten()[:64].float().cpu().numpy()
    _initial_weights.add(hashlib.sha256(start.tobytes()).digest())


def digest_of_initial_weights() -> str:
    """Return a digest of the weights of every model built in this process, without their names.

    Weights are seeded by name. So where a release renames or fuses parameters, two stacks start
    from different values, and this digest shows that their results cannot be compared.
    """
    return hashlib.sha256(b"".join(sorted(_initial_weights))).hexdigest()


def _eager_options(model_config: Any, **parts: bool) -> dict[str, str]:
    """Return the options that ask for the eager implementation of the parts that are true.

    A release that has no such option has only the eager implementation.
    """
    names = [f"{part}_implementation" for part, wanted in parts.items() if wanted]
    return {name: "eager" for name in names if hasattr(model_config, f"_{name}")}


def config(blueprint: Blueprint) -> Any:
    """Return the model's transformers config, with every dropout switched off."""
    if not settings.MODEL:
        fields = blueprint.tiny_fields
    elif blueprint.fields or blueprint.head != "CausalLM":
        raise Skip("the case needs a special model, so it cannot use --model")
    elif settings.TINY:
        fields = shrunk(users_config(), shrinking.Size(blueprint.hidden, blueprint.positions))
        # The checks feed only text, and would leave the rest of a multimodal model untrained.
        fields = text_model(fields) or fields
    else:
        fields = _users_fields()
    made = config_from(fields)
    for name, value in made.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(made, name, 0.0)
    return made


def config_from(fields: dict[str, Any]) -> Any:
    """Return the transformers config that these fields of a config.json describe."""
    if fields["model_type"] not in transformers.CONFIG_MAPPING:
        raise Skip(f"this transformers has no {fields['model_type']}")
    # Config classes write into the dictionaries that they are given.
    return transformers.AutoConfig.for_model(**copy.deepcopy(fields))


def shrunk(fields: dict[str, Any], size: shrinking.Size) -> dict[str, Any]:
    """Return the fields of a config.json for a tiny model of the same architecture."""
    defaults = config_from(fields).to_dict()
    return shrinking.shrink(shrinking.with_default_sizes(fields, defaults), size)


def text_model(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return the fields of a multimodal model's language model, if that can stand alone."""
    if not fields.get("text_config"):
        return None
    text = config_from(fields).text_config
    if type(text) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    return {**fields["text_config"], "model_type": text.model_type}


def users_config() -> dict[str, Any]:
    """Read the config.json of the user's model."""
    fields: dict[str, Any] = json.loads(Path(str(settings.MODEL), "config.json").read_bytes())
    return fields


def _users_fields() -> dict[str, Any]:
    """Read the config of the user's model, and shrink it if --layers was given."""
    fields = users_config()
    for name in ("torch_dtype", "dtype"):
        fields.pop(name, None)
    if not settings.LAYERS:
        return fields
    names = [name for name in ("num_hidden_layers", "n_layer", "n_layers") if name in fields]
    if not names:
        raise Skip("the model's config has no number of layers that can be cut")
    depth = fields[names[0]]
    layers = min(settings.LAYERS, depth)
    per_layer = {
        name: value[:layers]
        for name, value in fields.items()
        if isinstance(value, list) and len(value) == depth
    }
    return {**fields, **per_layer, **_TOKENS, **dict.fromkeys(names, layers)}


def weights(name: str, shape: tuple[int, ...], blueprint: Blueprint) -> Tensor:
    """Return the seeded initial values of the parameter with this name."""
    deviation = min(0.1, 0.08 * math.sqrt(WIDE / blueprint.width))
    is_norm_scale = len(shape) == 1 and not name.endswith("bias")
    mean = 1.0 if is_norm_scale else 0.0
    # peft puts these into the names of the weights that it wraps.
    label = name.replace("base_model.model.", "").replace(".base_layer", "")
    return torch.tensor(mean + deviation * generator(label).standard_normal(shape)).float()


def tokens(label: str, shape: tuple[int, ...], device: str) -> Tensor:
    """Return random tokens, never special ones. The same label always gives the same tokens."""
    return torch.tensor(generator(label).randint(3, VOCABULARY, shape), device=device)


def normal(label: str, *shape: int) -> Tensor:
    """Return normal values in float64. The same label always gives the same values."""
    return torch.tensor(generator(label).standard_normal(shape))


def generator(label: str) -> Any:
    """Return a random generator that depends only on the label and the user's seed."""
    # Unlike torch's generators and numpy's newer one, RandomState never changes between releases.
    return np.random.RandomState(zlib.crc32(label.encode(), settings.SEED))
