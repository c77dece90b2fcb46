"""Stops a job whose model has not shrunk, while that is still being built."""

from __future__ import annotations

import weakref
from typing import Any

from ..patching import after_import
from . import sizes
from .reporting import refuse


def install() -> None:
    after_import("torch", _refuse_large_models)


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

    if hasattr(torch.nn.modules.module, "register_module_parameter_registration_hook"):
        torch.nn.modules.module.register_module_parameter_registration_hook(count)
