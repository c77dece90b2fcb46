"""Smooths over the differences between releases of transformers."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any

from ...cases import Skip
from ...stack import transformers


def overridden_pins() -> bool:
    """Switch off the check by which transformers refuses a package outside its declared range."""
    if not importlib.util.find_spec("transformers") or _requirements_are_met():
        return False
    stand_in = ModuleType("transformers.dependency_versions_check")
    vars(stand_in)["dep_version_check"] = lambda *_, **__: None
    sys.modules[stand_in.__name__] = stand_in
    return True


def _requirements_are_met() -> bool:
    parse = importlib.import_module("packaging.requirements").Requirement
    requirements = map(parse, importlib.metadata.requires("transformers") or [])
    return all(
        required.specifier.contains(importlib.metadata.version(required.name), prereleases=True)
        for required in requirements
        if not required.marker
    )


def training_arguments(device: str, kind: Any = None, **options: Any) -> Any:
    """Return TrainingArguments, or its subclass `kind`, however the release is told the device."""
    kind = kind or transformers.TrainingArguments
    known = inspect.signature(kind).parameters
    if device == "cpu" and "deepspeed" in options:
        # With use_cpu, some releases drop DeepSpeed. Without it, they ask a GPU about bf16.
        module = importlib.import_module("transformers.training_args")
        vars(module)["is_torch_bf16_gpu_available"] = lambda: True
    elif device == "cpu":
        options["use_cpu" if "use_cpu" in known else "no_cuda"] = True
    return kind(**options)


def require_packed_attention() -> None:
    """Skip the case unless attention keeps packed rows apart without flash attention's kernels."""
    name = "transformers.masking_utils"
    masks = importlib.util.find_spec(name) and importlib.import_module(name)
    if not hasattr(masks, "find_packed_sequence_indices"):
        raise Skip("in this transformers, only flash attention keeps packed rows apart")
    if not getattr(masks, "_is_torch_greater_or_equal_than_2_6", True):
        raise Skip("this transformers keeps packed rows apart only on a newer torch")
