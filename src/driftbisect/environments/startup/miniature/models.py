"""Shrinks each model that the job loads or builds through transformers.

A pretrained model is loaded by the library's own code, from a tiny checkpoint of its architecture.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ..patching import Function, after_import, wrap, wrap_on_import
from . import checkpoints, harness, settings, sizes
from .reporting import ON_A_GPU, altered, gave_way, refuse

Fields = dict[str, Any]

# The options of `from_pretrained` that say where the files are, and those that choose among them.
_WHERE = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")
_WHICH = ("revision", "subfolder", "variant", "use_safetensors", "_commit_hash")


class RealSize(NamedTuple):
    # Roughly how many values its parameters have.
    values: int
    vocabulary: int
    width: int


# The language models that have been shrunk, unless the job trains only adapters.
trained_in_full: list[RealSize] = []


def install() -> None:
    after_import("transformers.configuration_utils", _shrink_config_files)
    wrap_on_import("transformers.modeling_utils", "PreTrainedModel.__init__", _build)
    wrap_on_import(
        "transformers.modeling_utils", "PreTrainedModel.from_pretrained", _from_pretrained
    )


def _shrunk(fields: Fields) -> Fields:
    """Return the fields of a config.json in miniature, and report those that have changed."""
    shrinking, complete = harness.module("shrinking"), fields
    with contextlib.suppress(harness.module("cases").Skip, KeyError):  # as for the user's own type
        defaults = harness.module("models").config_from(fields).to_dict()
        if "text_config" not in fields and "hidden_size" in fields:
            defaults.pop("text_config", None)  # it would take the place of the file's own fields
        complete = shrinking.with_default_sizes(fields, defaults)
    if shrinking.is_small(complete):
        return fields
    positions, window = max(settings.lengths, default=sys.maxsize), sizes.LENGTH // 4
    size = shrinking.Size(positions=positions, keeps_inputs=True, window=window)
    small: Fields = shrinking.shrink(complete, size)
    width, depth, vocabulary = shrinking.main_sizes(complete.get("text_config") or complete)
    if vocabulary:
        trained_in_full.append(
            RealSize((12 * width * depth + vocabulary) * width, vocabulary, width)
        )
    _report(str(fields.get("model_type") or "model"), complete, small)
    return small


def _report(prefix: str, before: Fields, after: Fields) -> None:
    for name, value in before.items():
        if isinstance(value, dict) and isinstance(after.get(name), dict):
            _report(f"{prefix}.{name}", value, after[name])
        elif isinstance(value, list) and len(value) > 4:
            altered(
                "model", f"{prefix}.{name}", f"{len(value)} entries", f"{len(after[name])} entries"
            )
        else:
            altered("model", f"{prefix}.{name}", value, after.get(name, value))


def _shrink_config_files(configuration: Any) -> None:
    def get_config_dict(usual: Function, cls: Any, *arguments: Any, **options: Any) -> Any:
        fields, rest = usual(cls, *arguments, **options)
        return (_unquantized(_shrunk(fields)) if fields else fields), rest

    base = vars(configuration).get("PreTrainedConfig") or configuration.PretrainedConfig
    wrap(base, "get_config_dict", get_config_dict)


def _unquantized(fields: Fields) -> Fields:
    """Random weights cannot be made in the format of a checkpoint that is already quantized."""
    if quantization := fields.get("quantization_config"):
        method = quantization.get("quant_method", "bitsandbytes")
        if ON_A_GPU:
            refuse(f"its model's weights are stored quantized, by {method}. Name the plain model")
        gave_way("quantized weights", method, "plain weights", method)
    return {name: value for name, value in fields.items() if name != "quantization_config"}


def _build(usual: Function, model: Any, config: Any, *arguments: Any, **options: Any) -> None:
    """Every model passes its config on before it builds a layer. It may be one made in code."""
    fields = config.to_dict()
    _update(config, fields, _shrunk(fields))
    usual(model, config, *arguments, **options)


def _update(config: Any, before: Fields, after: Fields) -> None:
    for name, value in after.items():
        if value == before.get(name):
            continue
        if hasattr(getattr(config, name, None), "to_dict"):
            _update(getattr(config, name), before[name], value)
        else:
            setattr(config, name, value)


def _from_pretrained(
    usual: Function,
    cls: Any,
    pretrained_model_name_or_path: Any = None,
    *arguments: Any,
    **options: Any,
) -> Any:
    source = pretrained_model_name_or_path
    where = whereabouts(options)
    if source is None or is_usable(Path(source, where.get("subfolder", ""))):
        return usual(cls, source, *arguments, **options)
    transformers = importlib.import_module("transformers")
    base = transformers.PretrainedConfig
    published = base.get_config_dict.__wrapped__(base, source, **where)[0]
    if not published or options.get("gguf_file"):
        refuse(f"the model {source} has no config.json, so it cannot be shrunk")
    where.update(
        _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
    )
    generation = transformers.utils.cached_file(source, "generation_config.json", **where)
    fields = _unquantized(_shrunk(published))
    folder = checkpoints.of_a_model(cls, published, fields, generation and Path(generation))
    altered("model", f"the weights of {source}", "pretrained", "random")
    loaded = usual(cls, str(folder), *arguments, **for_our_folder(options))
    # Libraries look for the tokenizer under this name, and for the weights of a reference model.
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.name_or_path = model.config._name_or_path = str(source)
    return loaded


def whereabouts(options: Fields) -> Fields:
    return {name: options[name] for name in _WHERE if options.get(name)}


def for_our_folder(options: Fields) -> Fields:
    return {name: value for name, value in options.items() if name not in _WHICH}


def is_usable(folder: Path) -> bool:
    """Return whether the folder has the weights of a model that is already small."""
    config = folder / "config.json"
    has_weights = any(
        any(folder.glob(pattern)) for pattern in ("*.safetensors", "pytorch_model*.bin")
    )
    if not (has_weights and config.is_file()):
        return False
    fields = json.loads(config.read_bytes())
    return _shrunk(fields) is fields and "quantization_config" not in fields
