"""The registry of libraries. Each has a folder here, whose `LIBRARY` describes it to the runner."""

from __future__ import annotations

import importlib
import importlib.util
import re
from collections.abc import Iterable

from .. import settings
from ..cases import Case
from . import accelerate, datasets, deepspeed, numpy, peft, torch, transformers, trl
from .library import Adapter, Library

# In the order in which they are imported.
REGISTRY = {
    folder.LIBRARY.name: folder.LIBRARY
    for folder in (numpy, torch, deepspeed, accelerate, transformers, peft, datasets, trl)
}
# Traces hold numpy arrays, so every case needs it.
ALWAYS_NEEDED = ("numpy",)

# The names of the adapters that have acted in this process.
active_adapters: list[str] = []


def needed(needs: Iterable[str]) -> list[Library]:
    """Return the description of each of these packages, in the order in which to import them."""
    names = dict.fromkeys([*ALWAYS_NEEDED, *needs])
    registered = [library for name, library in REGISTRY.items() if name in names]
    return registered + [_default(name) for name in names if name not in REGISTRY]


def _default(name: str) -> Library:
    """Describe a package that has no folder. Each of a case's processes imports it for itself."""
    module = re.sub(r"[-.]", "_", name)
    # A package such as pillow has no module of its own name. Then the case does the importing.
    modules = (module,) if importlib.util.find_spec(module) else ()
    return Library(name, modules, preload=False)


def variables(device: str) -> dict[str, str]:
    """Return the environment variables that the registered libraries ask for."""
    found: dict[str, str] = {}
    for library in REGISTRY.values():
        if library.variables:
            found.update(library.variables(device))
    return found


def import_first_module(library: Library, device: str) -> None:
    """Run the adapters that the import needs, and import the library's first module."""
    if settings.ADAPT:
        for adapter in library.legacy_adapters:
            _run(adapter)
    if device == "cpu":
        for adapter in library.cpu_import_adapters:
            _run(adapter)
    importlib.import_module(library.modules[0])


def seed(needs: Iterable[str], value: int) -> None:
    """Seed the global random generators of these libraries."""
    for library in needed(needs):
        if library.seed:
            library.seed(value)


def start_rank(case: Case, device: str) -> None:
    """Adapt and start the libraries that the case needs, on one rank."""
    libraries = needed(case.needs)
    if device == "cpu":
        for library in libraries:
            for adapter in library.cpu_adapters:
                _run(adapter)
    for library in libraries:
        if library.start_rank:
            library.start_rank(case)


def compiler_flags(flags: list[str]) -> list[str]:
    """Return the flags with which to compile an op. They change only with --adapt."""
    if not settings.ADAPT:
        return flags
    for library in REGISTRY.values():
        for adapter in library.compiler_adapters:
            adapted = adapter(flags)
            if adapted != flags:
                active_adapters.append(adapter.__name__)
            flags = adapted
    return flags


def _run(adapter: Adapter) -> None:
    if adapter():
        active_adapters.append(adapter.__name__)
