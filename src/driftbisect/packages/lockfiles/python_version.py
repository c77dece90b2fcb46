"""Reads .python-version, with which uv and pyenv choose a project's Python."""

import re
from pathlib import Path

from packaging.specifiers import SpecifierSet

from driftbisect.packages import checkouts
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, read_text

# As in 3.12, 3.12.4 and cpython@3.12.
_VERSION = re.compile(r"(?<![\d.])3\.\d+(\.\d+)?")


def read(declared: DeclaredRequirements) -> None:
    """Apply the nearest such file in the folder or above it, up to the top of the repository."""
    start = declared.folder.resolve()
    file = _nearest(start)
    lines = [line.strip() for line in read_text(file).splitlines()] if file else []
    request = next((line for line in lines if line and not line.startswith("#")), "")
    if not (file and (version := _VERSION.search(request))):
        return
    is_range = request.startswith(("<", ">", "~", "=", "!"))
    chosen = SpecifierSet(request if is_range else f"=={version[0]}{'' if version[1] else '.*'}")
    if not (declared.pythons & chosen).is_unsatisfiable():
        declared.pythons &= chosen
    elif file.parent == start:
        declared.pythons = chosen
    else:  # it is meant for another project of the repository
        return
    declared.python_version = None if is_range else version[0]


def _nearest(start: Path) -> Path | None:
    checkout = checkouts.holding(start)
    for folder in [start, *start.parents]:
        if (folder / ".python-version").is_file():
            return folder / ".python-version"
        if (folder / ".git").exists() or (checkout and folder == checkout.folder):
            break
    return None
