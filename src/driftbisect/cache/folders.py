"""Tracks the folders in the cache: which are in use, how large they are, and which go first."""

import fcntl
import functools
import os
import re
import secrets
import shutil
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from driftbisect.util import paths

# The file that marks an environment as finished. It lists the environment's pins.
READY = "driftbisect-ready"
# Python keeps the bytecode of /a/b under this folder's a/b.
BYTECODE = "bytecode"
_ENTRIES = (
    *("environments/*", "builds/*", "repositories/*", "piped/*", "traces/*"),
    *("slurm/*", "scratch/*", "ops", "scripts"),
)
# A file's inode and its size on disk. Environments share their files by hard links.
File = tuple[int, int]


@functools.cache
def hold(folder: Path) -> IO[bytes]:
    """Keep the entry from being removed until this process ends. Call it before looking inside."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lease = _lease(folder).open("a+b")  # on NFS, a shared lock needs a file open for reading
    fcntl.flock(lease, fcntl.LOCK_SH)
    os.utime(lease.name)
    return lease


def scratch(owner: object) -> Path:
    """Name a temporary folder in the cache, where every node of a cluster can reach it.

    It is removed with its owner, or when this process ends. Call `create` before writing there.
    """
    folder = paths.cache() / "scratch" / secrets.token_hex(4)
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    weakref.finalize(owner, _lease(folder).unlink, missing_ok=True)
    return folder


def create(folder: Path) -> Path:
    """Hold the entry, and make sure that its folder exists."""
    hold(folder)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@dataclass(frozen=True)
class Entry:
    """A folder that can be removed on its own, such as an environment or a build."""

    folder: Path
    # When a run last used it.
    used: float
    files: frozenset[File]

    @property
    def kind(self) -> str:
        return self.folder.relative_to(paths.cache()).parts[0]

    @property
    def pins(self) -> list[str]:
        mark = self.folder / READY
        return mark.read_text("utf-8").splitlines() if mark.exists() else []

    def remove(self) -> bool:
        """Delete the entry. Return False if it is in use."""
        with _lease(self.folder).open("ab") as lease:
            try:
                fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            _delete(self.folder)
        return True


def discard(folder: Path) -> bool:
    """Delete an entry that this process holds. Return False if another holds it too."""
    try:
        fcntl.flock(hold(folder), fcntl.LOCK_EX | fcntl.LOCK_NB)
        _delete(folder)
    except BlockingIOError:
        return False
    finally:
        fcntl.flock(hold(folder), fcntl.LOCK_SH)
    return True


def _delete(folder: Path) -> None:
    # Rename it first, so that an interruption leaves nothing that looks complete.
    renamed = folder.with_suffix(f".removed-{os.getpid()}")
    if folder.exists():
        folder.rename(renamed)
    for part in (renamed, bytecode_of(folder)):
        shutil.rmtree(part, ignore_errors=True)


def entries() -> list[Entry]:
    """Return the entries, starting with the one that has gone unused longest."""
    folders = [f for pattern in _ENTRIES for f in paths.cache().glob(pattern) if _is_ours(f)]
    found = [
        Entry(
            folder,
            _lease(folder).stat().st_mtime if _lease(folder).exists() else 0.0,
            frozenset([*files(folder), *files(bytecode_of(folder))]),
        )
        for folder in folders
    ]
    return sorted(found, key=lambda entry: entry.used)


def prune(limit: int) -> list[Entry]:
    """Remove entries until the cache is within `limit` bytes, and return them."""
    present, removed = entries(), []
    links = Counter(file for entry in present for file in entry.files)
    total = size(files(paths.cache()))
    for entry in present:
        if total > limit and entry.remove():
            removed.append(entry)
            links.subtract(entry.files)
            total -= size(file for file in entry.files if not links[file])
    return removed


def files(folder: Path) -> Iterator[File]:
    """Yield every file under the folder."""
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                status = os.lstat(f"{parent}/{name}")
            except FileNotFoundError:
                continue  # a run has just removed it
            yield status.st_ino, status.st_blocks * 512


def size(some: Iterable[File]) -> int:
    """Add up the bytes on disk. Hard links to one file count once."""
    return sum(dict(some).values())


def _is_ours(folder: Path) -> bool:
    """Tell our folders from the user's, for the cache may be a folder that holds other things."""
    is_temporary = re.fullmatch(r"\.[a-z0-9_]{8}", folder.name) is not None
    return folder.is_dir() and not folder.is_symlink() and (is_temporary or _lease(folder).exists())


def _lease(folder: Path) -> Path:
    return folder.with_suffix(".lease")


def bytecode_of(folder: Path) -> Path:
    """Return where the bytecode of the Python files under the folder is kept."""
    return paths.cache() / BYTECODE / folder.relative_to(folder.anchor)
