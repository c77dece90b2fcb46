"""One spelling for calls whose spelling has changed between releases."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

from ..stack import accelerate, transformers


def eager(config: Any, **parts: bool) -> dict[str, str]:
    """Options that ask for the plain implementation. A release with no choice has only that."""
    names = [f"{part}_implementation" for part, wanted in parts.items() if wanted]
    return {name: "eager" for name in names if hasattr(config, f"_{name}")}


def accelerator(**loading: Any) -> Any:
    if hasattr(accelerate, "DataLoaderConfiguration"):
        return accelerate.Accelerator(
            dataloader_config=accelerate.DataLoaderConfiguration(**loading)
        )
    return accelerate.Accelerator(**loading)


@contextlib.contextmanager
def loading_for_zero(config: dict[str, Any]) -> Iterator[None]:
    """Inside, transformers loads models under zero.Init."""
    moved = hasattr(transformers.integrations, "__path__")
    module = importlib.import_module(f"transformers{'.integrations' * moved}.deepspeed")
    held = module.HfDeepSpeedConfig(config)  # transformers keeps only a weak reference
    yield
    del held


def training_arguments(device: str, **options: Any) -> Any:
    known = inspect.signature(transformers.TrainingArguments).parameters
    if device == "cpu" and "deepspeed" in options:
        # Told of the CPU, some releases drop DeepSpeed. Not told, they ask a GPU about bf16.
        module = importlib.import_module("transformers.training_args")
        vars(module)["is_torch_bf16_gpu_available"] = lambda: True
    elif device == "cpu":
        options["use_cpu" if "use_cpu" in known else "no_cuda"] = True
    return transformers.TrainingArguments(**options)
