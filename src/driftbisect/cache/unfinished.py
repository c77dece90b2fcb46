"""Remembers that a driftbisect command was interrupted, so that the same command can resume it.

The user's job and own checks may read anything, so their results are not kept for later commands.
Such a result is stored with the id of the invocation, and is reused only until that has finished.
"""

import contextlib
import functools
import json
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from driftbisect.util import files, paths
from driftbisect.util.errors import Error, MachineError

# A person may edit such files while a command is running. Any other that changes is an output.
_SOURCES = (".py", ".sh", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".env")


@functools.cache
def _first_stamps() -> dict[str, str]:
    """Return the time and size of each file in the current folder, as of the first call."""
    # An empty file may be where our own output is about to go.
    found = files.nearest_files(Path.cwd())
    return {path: files.stamp(path) for path, status in found.items() if status.st_size}


@functools.cache
def invocation_id() -> str:
    """Return the id of the interrupted invocation, or a new one after an edit or with --rerun."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        saved = json.loads(_marker().read_bytes())
        is_unedited = all(files.stamp(path) == stamp for path, stamp in saved["files"].items())
        if is_unedited and "--rerun" not in sys.argv:
            return str(saved["id"])
    return uuid.uuid4().hex


def save() -> None:
    """Mark the invocation as unfinished. Call it before the first run, and after each other."""
    stamps = {
        path: stamp
        for path, stamp in _first_stamps().items()
        if path.endswith(_SOURCES) or files.stamp(path) == stamp
    }
    _marker().parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(_marker(), json.dumps({"id": invocation_id(), "files": stamps}))


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Surround a command. Unless it is interrupted or the machine fails, the next starts afresh."""
    try:
        yield
    except MachineError:
        raise
    except Error:
        _finish()
        raise
    _finish()


def _finish() -> None:
    _marker().unlink(missing_ok=True)
    invocation_id.cache_clear()
    _first_stamps.cache_clear()


def command_id() -> str:
    """Return a digest of the command line and the folder that it was given in."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--rerun"]
    return paths.digest(arguments, Path.cwd())


def _marker() -> Path:
    return paths.cache() / "unfinished" / command_id()
