"""Keeps a case's processes for the next case, which then need not start CUDA or import anything.

Between two cases, each process leaves its process group and gets its global state back. A process
for which that fails is not used again, and neither is one that has raised an exception.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable
from typing import Any

from .. import libraries
from ..libraries.library import Library
from . import process_group
from .snapshot import Snapshot
from .workers import Workers

# Each case leaves some threads and memory behind.
MOST_CASES = 30
CLEAN_UP_SECONDS = 20.0
# The harness's own modules and the check files. The runner's state must outlast a case.
_OURS = r"harness(?!\.runner).*|check_\w+"

# In a worker, what `remember` has seen: the libraries, their snapshot and their compiled settings.
_before: tuple[list[Library], Snapshot, list[Any]] | None = None


class WarmWorkers:
    """The processes that one lane keeps between its cases."""

    def __init__(self) -> None:
        self.workers = Workers()
        # How many cases these processes have run.
        self.cases = 0

    def keep(self) -> None:
        """Clean up after a case in which every process came to its end."""
        self.cases += 1
        names = list(self.workers.replies)
        if self.cases < MOST_CASES:
            for name in names:
                self.workers.start(name, _clean_up)
            self.workers.wait(CLEAN_UP_SECONDS)
        if all(self.workers.replies.get(name) is True for name in names):
            self.workers.forget()
        else:
            self.discard()

    def discard(self) -> None:
        """End the processes, so that the next case gets fresh ones."""
        self.workers.close()
        self.workers, self.cases = Workers(), 0


def remember(needs: Iterable[str]) -> None:
    """In a worker, note the state to go back to after the case that needs these packages."""
    global _before
    needed = libraries.needed(needs)
    patterns = [
        _OURS,
        *(library.state for library in libraries.registry().values() if library.state),
    ]
    _before = needed, Snapshot(patterns), _compiled_settings(needed)


def _clean_up() -> bool:
    """In a worker, undo the last case. Return whether the process is fit for another."""
    assert _before
    needed, snapshot, compiled_settings = _before
    os.chdir("..")  # the case's folder is about to be removed
    process_group.hold_groups()
    gc.collect()  # some libraries' destructors use the state that is about to go
    snapshot.restore()
    process_group.leave()
    return _compiled_settings(needed) == compiled_settings


def _compiled_settings(needed: list[Library]) -> list[Any]:
    return [library.compiled_settings() for library in needed if library.compiled_settings]
