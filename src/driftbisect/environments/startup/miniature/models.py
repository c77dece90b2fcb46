"""Shrinks each model that the job loads or builds through transformers or peft.

A pretrained model is loaded by the library's own code, from a tiny checkpoint of its architecture.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
import weakref
from pathlib import Path
from typing import Any

from ..guard import stopping
from ..patching import Function, after_import, wrap
from . import checkpoints, harness, settings, sizes
from .reporting import ON_A_GPU, altered, gave_way, refuse

Fields = dict[str, Any]

# The options of `from_pretrained` that say where the files are, and those that choose among them.
_WHERE = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
_WHICH = ("revision", "subfolder", "variant", "use_safetensors", "_commit_hash")


def install() -> None:
    after_import("torch", _refuse_large_models)
    after_import("transformers.configuration_utils", _shrink_config_files)
    after_import("transformers.modeling_utils", _shrink_models)
    after_import(
        "transformers.integrations.peft",
        lambda m: wrap(m.PeftAdapterMixin, "load_adapter", _load_adapter),
    )
    after_import("peft.peft_model", lambda m: wrap(m.PeftModel, "load_adapter", _load_adapter))
    after_import(
        "peft.tuners.tuners_utils", lambda m: wrap(m.BaseTuner, "inject_adapter", _inject_adapter)
    )


def _shrunk(fields: Fields) -> Fields:
    """Return the fields of a config.json in miniature, and report those that have changed."""
    shrinking, complete = harness.module("shrinking"), fields
    with contextlib.suppress(harness.module("cases").Skip, KeyError):  # as for the user's own type
        defaults = harness.module("models").config_from(fields).to_dict()
        complete = shrinking.with_default_sizes(fields, defaults)
    if shrinking.is_small(complete):
        return fields
    positions, window = max(settings.lengths, default=sys.maxsize), sizes.LENGTH // 4
    size = shrinking.Size(positions=positions, keeps_inputs=True, window=window)
    small: Fields = shrinking.shrink(complete, size)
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


def _shrink_models(modeling: Any) -> None:
    wrap(modeling.PreTrainedModel, "__init__", _build)
    wrap(modeling.PreTrainedModel, "from_pretrained", _from_pretrained)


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
    where = {name: options[name] for name in _WHERE if options.get(name)}
    if source is None or _is_usable(Path(source, where.get("subfolder", ""))):
        return usual(cls, source, *arguments, **options)
    transformers = importlib.import_module("transformers")
    fields = transformers.PretrainedConfig.get_config_dict(source, **where)[0]
    if not fields or options.get("gguf_file"):
        refuse(f"the model {source} has no config.json, so it cannot be shrunk")
    generation = transformers.utils.cached_file(
        source, "generation_config.json", **where,
        _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False,
    )  # fmt: skip
    folder = checkpoints.of_a_model(cls, fields, generation and Path(generation).read_text("utf-8"))
    altered("model", f"the weights of {source}", "pretrained", "random")
    loaded = usual(
        cls, str(folder), *arguments, **{k: v for k, v in options.items() if k not in _WHICH}
    )
    # Libraries look for the tokenizer under this name, and for the weights of a reference model.
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.name_or_path = model.config._name_or_path = str(source)
    return loaded


def _is_usable(folder: Path) -> bool:
    """Return whether the folder has the weights of a model that is already small."""
    config = folder / "config.json"
    has_weights = any(
        any(folder.glob(pattern)) for pattern in ("*.safetensors", "pytorch_model*.bin")
    )
    if not (has_weights and config.is_file()):
        return False
    fields = json.loads(config.read_bytes())
    return _shrunk(fields) is fields and "quantization_config" not in fields


def _load_adapter(usual: Function, model: Any, *arguments: Any, **options: Any) -> Any:
    """Give a shrunk model a tiny adapter with the saved one's config, unless the job saved that."""
    key = next((name for name in ("model_id", "peft_model_id") if name in options), None)
    source = options[key] if key else next(iter(arguments), None)
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    is_the_jobs = source and any(map(stopping.is_the_runs, Path(source).glob("**/adapter_model.*")))
    if source is None or is_the_jobs or _is_usable(Path(base.name_or_path)):
        return usual(model, *arguments, **options)
    where = {name: options[name] for name in _WHERE if options.get(name)}
    config = importlib.import_module("peft").PeftConfig.from_pretrained(source, **where)
    _keep_to_layers(config, base)
    folder = str(checkpoints.of_an_adapter(base, config))
    altered("model", f"the weights of {source}", "pretrained", "random")
    options = {k: v for k, v in options.items() if k not in _WHICH and k != key}
    return usual(model, folder, *arguments[1:], **options)


def _inject_adapter(
    usual: Function, tuner: Any, model: Any, adapter_name: str, *rest: Any, **options: Any
) -> Any:
    _keep_to_layers(tuner.peft_config[adapter_name], model)
    return usual(tuner, model, adapter_name, *rest, **options)


def _keep_to_layers(adapter: Any, model: Any) -> None:
    """An adapter that is meant for some late layers goes into the last one."""
    layers = getattr(adapter, "layers_to_transform", None)
    depth = getattr(getattr(model, "config", None), "num_hidden_layers", None)
    if layers is not None and depth:
        listed = [layers] if isinstance(layers, int) else list(layers)
        adapter.layers_to_transform = sorted({min(layer, depth - 1) for layer in listed})
        altered("model", "layers_to_transform", listed, adapter.layers_to_transform)


def _refuse_large_models(torch: Any) -> None:
    """A parameter is registered before it is filled, and so before it takes any memory."""
    counts: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()

    def count(module: Any, name: str, parameter: Any) -> None:
        if parameter is None or torch.nn.parameter.is_lazy(parameter) or not module.__hash__:
            return
        counts.setdefault(module, {})[name] = parameter.numel()
        # Adding them all up for each small one would take long.
        is_large = parameter.numel() > 50_000
        if is_large and sum(sum(own.values()) for own in counts.values()) > sizes.MOST_PARAMETERS:
            refuse(
                f"its models have over {sizes.MOST_PARAMETERS // 10**6} million parameters, such "
                f"as {type(module).__name__}.{name} of the shape {list(parameter.shape)}. Only a "
                "model that takes its sizes from a config of transformers can be shrunk"
            )

    if register := getattr(
        torch.nn.modules.module, "register_module_parameter_registration_hook", None
    ):
        register(count)
