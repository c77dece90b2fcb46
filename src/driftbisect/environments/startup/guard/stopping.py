"""Has the tool stop the whole job, before this process does something that it must not."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

# What has to be finished first, such as a trace.
before_a_stop: list[Callable[[], None]] = []


def folder() -> Path:
    """Return the folder that the guard shares with the tool."""
    return Path(os.environ["DRIFTBISECT_GUARD"])


def is_the_runs(file: Path) -> bool:
    """Return whether the file is there, and was written since the run began."""
    return file.exists() and file.stat().st_mtime >= (folder() / "started").stat().st_mtime


def stop(before: str) -> NoReturn:
    """Wait to be killed. The text follows the word "before", as in "it would remove a.pt"."""
    try:
        while before_a_stop:
            with contextlib.suppress(Exception):
                before_a_stop.pop()()
        unfinished = folder() / f"{os.getpid()}.unfinished"
        unfinished.write_bytes(os.fsencode(before))
        unfinished.rename(folder() / "stop")
    finally:
        while True:
            threading.Event().wait()
