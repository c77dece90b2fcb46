"""Imports check files and collects their cases."""

from __future__ import annotations

import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ..cases import BrokenCheck, Case, case_id
from ..titles import Title


@dataclass(frozen=True)
class Entry:
    case: Case
    file: Path
    quick: bool
    title: Title
    # The file's function that returns more cases when it is called inside a stack.
    discover: Callable[[], Iterable[Case]] | None = None
    # Patterns for installed files. A comparison adds the case if such a file has changed.
    on_change: tuple[str, ...] = ()


def load(files: Iterable[Path]) -> dict[str, Entry]:
    """Return by id the cases that these check files list in FULL, QUICK and ON_CHANGE."""
    entries: dict[str, Entry] = {}
    for file in files:
        try:
            module = _import(file)
            quick = list(getattr(module, "QUICK", []))
            on_change = {key: list(one) for key, one in getattr(module, "ON_CHANGE", {}).items()}
            listed = itertools.chain(module.FULL, quick, *on_change.values())
            cases = [(case_id(file, case), case) for case in listed]
        except Exception as error:
            raise BrokenCheck(f"cannot load {file}: {type(error).__name__}: {error}") from error
        discover = getattr(module, "discover", None)
        title = getattr(module, "TITLE", None)
        if not isinstance(title, Title):
            title = Title(file.stem)
        for name, case in cases:
            patterns = tuple(pattern for pattern, chosen in on_change.items() if case in chosen)
            entry = Entry(case, file, case in quick, title, discover, patterns)
            first = entries.setdefault(name, entry)
            if first.file != file:
                raise BrokenCheck(f"{first.file} and {file} both define {name}")
            if first.case != case:
                raise BrokenCheck(
                    f"{file} has two different cases with the id {name}: {first.case} and {case}. "
                    "Give one of them a field that tells them apart."
                )
    return entries


def _import(file: Path) -> ModuleType:
    # The prefix keeps a check called, say, torch.py from hiding the library.
    spec = importlib.util.spec_from_file_location(f"check_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
