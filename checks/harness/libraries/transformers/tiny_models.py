"""Builds a tiny model of any architecture that the installed transformers knows, with any head."""

from __future__ import annotations

import contextlib
import importlib
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ... import models, settings, shrinking
from ...cases import Skip
from ...shrinking import Fields
from ...stack import Model, Tensor, np, torch, transformers

SIZE = shrinking.Size()
BLUEPRINT = models.Blueprint(hidden=SIZE.hidden)
MOST_PARAMETERS = 1_500_000
# A shrunk image has this many patches.
IMAGE_TOKENS = 4
# Sizes that some default configs leave unset, although their models need them.
_UNSET_SIZES = {
    "vocab_size": models.VOCABULARY,
    "head_dim": SIZE.hidden // shrinking.HEADS,
    "num_key_value_heads": shrinking.HEADS,
    "n_routed_experts": shrinking.EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "attn_layer_indices": [1],
}
# These join any encoder to any decoder, and so have no default config.
_JOINED = {
    "encoder-decoder": ("bert", "bert"),
    "vision-encoder-decoder": ("vit", "gpt2"),
    "speech-encoder-decoder": ("wav2vec2", "bert"),
}


def classes(mapping: str) -> dict[str, Any]:
    """Return the name of each architecture's class for a head, which is named as in "CAUSAL_LM"."""
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    return dict(getattr(auto, f"MODEL_FOR_{mapping}_MAPPING_NAMES", {}))


def class_for(architecture: str, mappings: tuple[str, ...]) -> Any:
    """Return the architecture's class in the first of these mappings that has it."""
    for mapping in mappings:
        if names := classes(mapping).get(architecture):
            return getattr(transformers, names if isinstance(names, str) else names[0])
    raise Skip(f"this transformers has no {architecture} with such a head")


def fields_of(architecture: str, is_decoder: bool = True) -> Fields:
    """Return the fields of a tiny config: the user's, or the architecture's default one."""
    if settings.MODEL:
        return models.shrunk(models.users_config(), SIZE)
    if architecture not in _JOINED:
        return _default_fields(architecture, is_decoder)
    encoder, decoder = _JOINED[architecture]
    return {
        "model_type": architecture,
        "encoder": _default_fields(encoder, False),
        "decoder": {**_default_fields(decoder, True), "add_cross_attention": True},
        "decoder_start_token_id": 1,
        "pad_token_id": models.PAD,
        "vocab_size": models.VOCABULARY,
    }


def _default_fields(architecture: str, is_decoder: bool) -> Fields:
    defaults = models.config_from({"model_type": architecture}).to_dict()
    for name in ("out_features", "out_indices", "stage_names"):  # these follow from the depth
        defaults.pop(name, None)
    fields = shrinking.shrink(
        {**defaults, "model_type": architecture}, replace(SIZE, every_window=True)
    )
    fields.update({k: size for k, size in _UNSET_SIZES.items() if fields.get(k, size) is None})
    if "mm_tokens_per_image" in fields:
        fields["mm_tokens_per_image"] = IMAGE_TOKENS
    common = transformers.PretrainedConfig().to_dict().items()
    for name, nested in fields.items():
        if name.endswith("_config") and nested:  # some refuse the fields that every config has
            fields[name] = {
                key: value for key, value in nested.items() if (key, value) not in common
            }
    if is_decoder and "is_decoder" in fields:
        fields["is_decoder"] = True  # or BERT and its kin are not causal
    return fields


def build(from_config: Callable[[Any], Model], fields: Fields) -> Model:
    """Return a model with seeded weights."""
    start_afresh()
    with _refusing_a_large_model():
        model = from_config(models.config_from(fields))
    fill(dict(model.named_parameters()))
    # A saved buffer of zeros, such as a router's bias, would look the same if it were not loaded.
    saved = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    fill({name: b for name, b in buffers.items() if b.is_floating_point() and not b.any()})
    return model


@contextlib.contextmanager
def skipping_what_does_not_shrink() -> Iterator[None]:
    """Put this around the building and the plainest use of a model, before the feature under test.

    The rules of shrinking miss some architectures, and that is no fault of the library.
    """
    try:
        yield
    except Skip:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise Skip(f"the architecture does not run at a small size: {reason}") from error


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
        values = models.weights(name, tuple(tensor.shape), BLUEPRINT)
        tensor.data.copy_(values)
        models.note_initial_weights(values)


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
