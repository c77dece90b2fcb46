"""Finds the libraries by their folders, here and in `libraries/` beside the user's own checks.

A folder's `library.toml` describes the library to the outer tool. Its `__init__.py`, if it has
one, describes it to the runner in a value called `LIBRARY`.
"""

from __future__ import annotations

import functools
import graphlib
import importlib
import importlib.util
import re
from collections.abc import Iterable
from pathlib import Path

from .. import settings
from ..cases import BrokenCheck, Case
from .library import Adapter, BadConfig, Library

__all__ = ["BadConfig", "Library"]

# Traces hold numpy arrays, so every case needs it.
ALWAYS_NEEDED = ("numpy",)

# The names of the adapters that have acted in this process.
active_adapters: list[str] = []


@functools.cache
def registry() -> dict[str, Library]:
    """Return the libraries by name, in the order of import. The user's own come last."""
    found = _in_folder(Path(__file__).parent, __name__)
    for folder in settings.FOLDERS:
        found |= _in_folder(Path(folder, "libraries"), "libraries")
    return found


def _in_folder(folder: Path, package: str) -> dict[str, Library]:
    files = [toml.with_name("__init__.py") for toml in sorted(folder.glob("*/library.toml"))]
    loaded = [_load(file, package) for file in files if file.exists()]
    found = {library.name: library for library in loaded}
    try:
        order = list(graphlib.TopologicalSorter({n: found[n].after for n in found}).static_order())
    except graphlib.CycleError as error:
        raise BrokenCheck(f"in {folder}, each comes after the next: {error.args[1]}") from None
    return {name: found[name] for name in order if name in found}


def _load(file: Path, package: str) -> Library:
    try:
        library: Library = importlib.import_module(f"{package}.{file.parent.name}").LIBRARY
        name = library.name
    except Exception as error:
        raise BrokenCheck(f"cannot load {file}: {type(error).__name__}: {error}") from error
    if name != (expected := re.sub(r"[-_.]+", "-", file.parent.name).lower()):
        raise BrokenCheck(f"{file} must call its library {expected}, after the folder.")
    return library


def needed(needs: Iterable[str]) -> list[Library]:
    """Return the description of each of these packages, in the order in which to import them."""
    names = dict.fromkeys([*ALWAYS_NEEDED, *needs])
    registered = [library for name, library in registry().items() if name in names]
    return registered + [_default(name) for name in names if name not in registry()]


def _default(name: str) -> Library:
    """Describe a package with no `LIBRARY`. Each of a case's processes imports it for itself."""
    module = re.sub(r"[-.]", "_", name)
    # A package such as pillow has no module of its own name. Then the case does the importing.
    modules = (module,) if importlib.util.find_spec(module) else ()
    return Library(name, modules, preload=False)


def is_installed(library: Library) -> bool:
    """Return whether the stack holds the library's first module, if it names any."""
    packages = [module.partition(".")[0] for module in library.modules[:1]]
    return all(map(importlib.util.find_spec, packages))


def variables(device: str) -> dict[str, str]:
    """Return the environment variables that the installed libraries ask for."""
    found: dict[str, str] = {}
    for library in registry().values():
        if library.variables and is_installed(library):
            found.update(library.variables(device))
    return found


def labels(needs: Iterable[str]) -> dict[str, str]:
    """Return the words that these libraries have for the labels of case ids."""
    known = [registry()[name] for name in needs if name in registry()]
    return {pattern: words for library in known for pattern, words in library.labels.items()}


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
    for library in registry().values():
        for adapter in library.compiler_adapters:
            adapted = adapter(flags)
            if adapted != flags:
                active_adapters.append(adapter.__name__)
            flags = adapted
    return flags


def _run(adapter: Adapter) -> None:
    if adapter():
        active_adapters.append(adapter.__name__)
