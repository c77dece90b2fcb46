"""Writes into a folder that may also hold the user's files, and removes only what it wrote there.

A list in the folder has the name and the hash of each file that we wrote. So a file that was
edited, or replaced by a link, is the user's from then on.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

LIST = ".driftbisect-files"


def save(folder: Path, name: str, content: bytes) -> str:
    """Write a new file. Return its name, which gets a number if `name` is taken."""
    *parents, last = PurePosixPath(name).parts
    place = folder
    for parent in parents:
        place = next(p for p in _numbered(place / parent) if p.is_dir() or not os.path.lexists(p))
    place.mkdir(parents=True, exist_ok=True)
    file = free_name(place / last)
    name = file.relative_to(folder).as_posix()
    # Listed first, so that a run that is killed leaves no file that the next takes for the user's.
    with (folder / LIST).open("a", encoding="utf-8") as listed:
        listed.write(f"{hashlib.sha256(content).hexdigest()}  {name}\n")
    with file.open("xb") as new:
        new.write(content)
    return name


def free_name(file: Path) -> Path:
    """Return the path if nothing is there, or else one like report-2.md."""
    return next(path for path in _numbered(file) if not os.path.lexists(path))


def remove(folder: Path, keep: str | None = None) -> None:
    """Delete the files that are still as we wrote them, but for names that start with `keep`."""
    if not (folder / LIST).exists():
        return
    listed = (folder / LIST).read_text("utf-8", "replace")
    for digest, name in re.findall(r"^([0-9a-f]{64})  (.+)$", listed, re.M):
        if (keep and name.startswith(keep)) or not is_plain_file(folder, name):
            continue
        if hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest:
            (folder / name).unlink(missing_ok=True)
    if keep is None:
        (folder / LIST).unlink(missing_ok=True)


def is_plain_file(folder: Path, name: str) -> bool:
    """Return whether the name is that of a file under the folder, and not of a link."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        return False
    return (folder / name).is_file() and not (folder / name).is_symlink()


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")
