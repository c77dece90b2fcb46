"""Remembers that a driftbisect command was interrupted, so that the same command can resume it.

Some results rest on files that could not be recorded, such as those that compiled code reads. Such
a result is stored with the id of the invocation, and is reused only until that one has finished.
"""

import contextlib
import functools
import json
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from driftbisect.util import files, paths
from driftbisect.util.errors import Error, MachineError


@functools.cache
def _started() -> int:
    """Return the time of the first call, in nanoseconds."""
    return time.time_ns()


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
    """Mark the invocation as unfinished, and note the state of the user's files."""
    stamps = {}
    for path, status in files.nearest_files(Path.cwd()).items():
        # A newer file is an output, and an empty one may be where our own output is about to go.
        if status.st_mtime_ns < _started() and status.st_size:
            stamps[path] = files.stamp(path)
    _marker().parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(_marker(), json.dumps({"id": invocation_id(), "files": stamps}))


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Surround a command. Unless it is interrupted or the machine fails, the next starts afresh."""
    _started()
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


def command_id() -> str:
    """Return a digest of the command line and the folder that it was given in."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--rerun"]
    return paths.digest(arguments, Path.cwd())


def _marker() -> Path:
    return paths.cache() / "unfinished" / command_id()
