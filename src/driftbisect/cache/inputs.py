"""The files and variables that a run read. Its result is reused only while they are the same."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from driftbisect.util import files, paths

# The state of an input that changed while the run was using it. No later state equals it.
CHANGED = "changed"
_MODULE_SUFFIXES = ("", ".py", ".pyc", ".so", ".abi3.so", "/__init__.py")


@dataclass(frozen=True)
class Inputs:
    # The state of each input, by its name: a kind, a space, and a path or a variable.
    states: dict[str, str] = field(default_factory=dict)
    # Whether these are all. If not, the result serves only to resume an interrupted command.
    complete: bool = True


def name_of(kind: str, path: str) -> str:
    """Name an input. Inside the current folder the path is relative, so a project may move."""
    return f"{kind} {path.removeprefix(f'{Path.cwd()}/')}"


def are_unchanged(states: Mapping[str, str], known: dict[str, str] | None = None) -> bool:
    """Return whether each input is as it was. `known` keeps present states between calls."""
    known = {} if known is None else known
    for name, then in states.items():
        if name not in known:
            known[name] = state(name)
        if known[name] != then:
            return False
    return True


def state(name: str) -> str:
    """Return the present state of an input.

    For a "variable" that is its value, and for a "list" the names in the folder. For a file that is
    "read" it is the content, and so it is for a "look", which may have asked for the size. "exists"
    tells only a file from a folder or nothing, and "module" does so for all that `import` accepts.
    """
    kind, _, subject = name.partition(" ")
    try:
        if kind == "variable":
            return paths.digest(subject, os.environ.get(subject))
        if kind == "module":
            return ",".join(_kind_of_file(subject + suffix) for suffix in _MODULE_SUFFIXES)
        found = _kind_of_file(subject)
        if kind in ("read", "look") and found == "file":
            return paths.digest(files.content(Path(subject)))
        if kind == "look" and Path(subject).is_symlink():
            return f"link to {Path(subject).readlink()}"
        if (kind, found) == ("list", "folder"):
            return paths.digest(sorted(entry.name for entry in Path(subject).iterdir()))
    except OSError as error:
        return f"error {error.errno}"
    return found


def _kind_of_file(path: str) -> str:
    # Unlike those of pathlib, these functions never raise an error.
    if os.path.isfile(path):  # noqa: PTH113
        return "file"
    return "folder" if os.path.isdir(path) else ""  # noqa: PTH112
