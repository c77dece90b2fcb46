"""Copies the current folder for one run, so that it shares no file with other runs."""

import contextlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Collection
from pathlib import Path

from driftbisect.util import files

# Larger files, and all after this many bytes, are linked. Those are data, which a job only reads.
LARGEST_COPY, MOST_BYTES = 1 << 20, 100 << 20
# A path such as ../data is valid for this many levels.
LEVELS_ABOVE = 3


def make(top: Path, left_out: Collection[str]) -> Path:
    """Return the copy. Its path is that of `top`, followed by that of the current folder.

    A folder among those `left_out` is kept if it holds something that is not.
    """
    here = Path.cwd()

    def copy_of(path: Path) -> Path:
        return top / path.relative_to(path.anchor)

    copy_of(here).mkdir(parents=True)
    for folder in here.parents[:LEVELS_ABOVE]:
        for path in _entries(folder) or ():
            if not (copy_of(path).exists() or top.is_relative_to(path)):
                copy_of(path).symlink_to(path)

    # Git's files, environments and the far parts of a large tree are not among these.
    near = files.nearest_files(here, with_folders=True)
    has_near_entries = {str(Path(path).parent) for path in near}
    waiting, made, room = deque(_entries(here) or ()), [], MOST_BYTES
    while waiting:
        path = waiting.popleft()
        is_near = str(path) in near and not path.is_symlink()
        if is_near and path.is_dir():
            inside = _entries(path)
            if inside == [] or (inside and str(path) in has_near_entries):
                copy_of(path).mkdir()
                made.append(path)
                waiting += inside
                continue
        elif str(path) in left_out or path.name == "__pycache__":
            continue
        elif is_near and (size := near[str(path)].st_size) <= min(LARGEST_COPY, room):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                shutil.copy2(path, copy_of(path))
                room -= size
                continue
        copy_of(path).symlink_to(path)

    for path in reversed(made):
        if str(path) in left_out and not any(copy_of(path).iterdir()):
            copy_of(path).rmdir()
    return copy_of(here)


def _entries(folder: Path) -> list[Path] | None:
    """Return what the folder holds, or None if that is too much or cannot be read."""
    try:
        with os.scandir(folder) as scan:
            found = [Path(entry.path) for entry in itertools.islice(scan, files.MOST_FILES + 1)]
    except OSError:
        return None
    return found if len(found) <= files.MOST_FILES else None
