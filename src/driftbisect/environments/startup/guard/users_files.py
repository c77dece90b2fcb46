"""Tells the files that were there before the run from those that the run may change."""

from __future__ import annotations

import os
import stat
from hashlib import sha256
from pathlib import Path

from .. import events
from .stopping import folder

# The run's own folders, and the caches of libraries.
_FREE = ("/proc/", "/sys/", *events.folders("DRIFTBISECT_FREE"))
# The folder that the job was started in, which is the user's even if it lies in such a cache.
_PROJECT = events.folders("DRIFTBISECT_PROJECT")
_lstat = os.lstat


def resolved(path: str, follows_links: bool) -> str:
    """Return the full path of what a call would change. Only some calls follow a last link."""
    parent, name = os.path.split(path.rstrip("/") or "/")
    if follows_links or name in ("", ".", "..") or path.endswith("/"):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(parent), name)  # noqa: PTH118


def is_free(path: str) -> bool:
    free = max((one for one in _FREE if f"{path}/".startswith(one)), key=len, default="")
    project = next((one for one in _PROJECT if path.startswith(one)), "")
    return len(free) > len(project) or "/torchinductor_" in path


def is_the_users(path: str) -> bool:
    """Return whether there is a file or a folder at this resolved path, which the run found."""
    try:
        status = _lstat(path)
    except (OSError, ValueError):
        return False
    mode, is_a_lock = status.st_mode, path.endswith(".lock") and not status.st_size
    if (
        is_a_lock
        or is_free(path)
        or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))
    ):
        return False
    around = [Path(path), *Path(path).parents]
    return not any(os.path.lexists(_mark(folder(), "new", one)) for one in around)


def mark(kind: str, path: str) -> None:
    """Tell the run's other processes and the tool that this path is "new", or is a new "save"."""
    if not is_free(path):
        mark_in(folder(), kind, path)


def mark_in(shared: Path, kind: str, path: str) -> None:
    _mark(shared, kind, path).write_bytes(os.fsencode(path))


def stand_in(path: str) -> Path:
    """Return the file that takes the run's writes in place of one of the user's."""
    return _mark(folder(), "copy", path).with_suffix(Path(path).suffix)


def _mark(shared: Path, kind: str, path: object) -> Path:
    return shared / f"{kind}-{sha256(os.fsencode(str(path))).hexdigest()[:32]}"
