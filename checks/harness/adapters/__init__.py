"""Every difference between releases and devices that the harness smooths over.

An adapter changes plumbing, never arithmetic. It looks at what a library does, never at its
version number, and returns whether it had to act. Results list the adapters that did.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable

from .. import settings
from ..cases import Skip
from . import cpu, cuda_only, legacy

Adapters = dict[str, list[Callable[[], bool]]]

active: list[str] = []

# Only with --adapt. Without it, a stack that cannot be imported is red, as it would be for a user.
_LEGACY: Adapters = {
    # Before anything else is imported, since DeepSpeed and accelerate import transformers.
    "numpy": [legacy.overridden_pins],
    "deepspeed": [legacy.torch_six, legacy.elastic_names, legacy.numpy_bufsize],
}
_CPU_IMPORT: Adapters = {"deepspeed": [cpu.no_intel_packages]}
_CPU: Adapters = {
    "deepspeed": [
        cuda_only.cpu_as_device,
        cuda_only.no_record_stream,
        cuda_only.torch_flatten,
        cpu.gloo_backend,
        cpu.no_shared_memory_op,
        cpu.fp16_on_cpu,
        cpu.buckets_by_dtype,
        cpu.flat_collectives,
    ],
    "accelerate": [cpu.accelerate_on_cpu],
}


def import_library(library: str, module: str, device: str) -> None:
    for table, wanted in [(_LEGACY, settings.ADAPT), (_CPU_IMPORT, device == "cpu")]:
        for adapter in table.get(library, []) if wanted else []:
            if adapter():
                active.append(adapter.__name__)
    importlib.import_module(module)


def apply(needs: Iterable[str], device: str) -> None:
    """Adapt the needed libraries in one rank. A failure here is ours, so it is never a finding."""
    for library in needs if device == "cpu" else []:
        for adapter in _CPU.get(library, []):
            try:
                if adapter():
                    active.append(adapter.__name__)
            except Exception as error:
                raise Skip(f"the adapter {adapter.__name__} does not fit: {error!r}") from error


def compiler_flags(flags: list[str]) -> list[str]:
    adapted = legacy.without_old_standard(flags) if settings.ADAPT else flags
    if adapted != flags:
        active.append("newer_cpp_standard")
    return adapted
