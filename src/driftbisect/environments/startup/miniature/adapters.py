"""Fits the adapters of peft to a model that has been shrunk."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from ..guard import stopping
from ..patching import Function, wrap_on_import
from . import checkpoints, models
from .reporting import altered


def install() -> None:
    wrap_on_import("transformers.integrations.peft", "PeftAdapterMixin.load_adapter", _load_adapter)
    wrap_on_import("peft.peft_model", "PeftModel.load_adapter", _load_adapter)
    wrap_on_import("peft.tuners.tuners_utils", "BaseTuner.inject_adapter", _inject_adapter)


def _load_adapter(usual: Function, model: Any, *arguments: Any, **options: Any) -> Any:
    """Give a shrunk model a tiny adapter with the saved one's config, unless the job saved that."""
    key = next((name for name in ("model_id", "peft_model_id") if name in options), None)
    source = options[key] if key else next(iter(arguments), None)
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    is_the_jobs = source and any(map(stopping.is_the_runs, Path(source).glob("**/adapter_model.*")))
    origin = Path(base.name_or_path)  # our own checkpoint, while `from_pretrained` is under way
    is_unshrunk = origin.parent != checkpoints.FOLDER and models.is_usable(origin)
    if source is None or is_the_jobs or is_unshrunk:
        return usual(model, *arguments, **options)
    config = importlib.import_module("peft").PeftConfig.from_pretrained(
        source, **models.whereabouts(options)
    )
    _keep_to_layers(config, base)
    folder = str(checkpoints.of_an_adapter(base, config))
    altered("model", f"the weights of {source}", "pretrained", "random")
    options.pop(key or "", None)
    return usual(model, folder, *arguments[1:], **models.for_our_folder(options))


def _inject_adapter(
    usual: Function, tuner: Any, model: Any, adapter_name: str, *rest: Any, **options: Any
) -> Any:
    models.trained_in_full.clear()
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
