"""Notices that a job in miniature is not small, before it fills the memory or the disk."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from driftbisect.environments.recording import Recording
from driftbisect.machine import memory

MOST_MEMORY, MOST_WRITTEN = 12 << 30, 4 << 30
# A file of this size is likely to be the cause.
LARGE_FILE = 256 << 20
SECONDS_BETWEEN_LOOKS = 0.25


class Limits:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._looked = recording, 0.0
        self._most_memory = min(MOST_MEMORY, memory.available() * 3 // 4)
        # What the job has taken too much of, once it has.
        self.excess = ""

    def reason_to_stop(self, processes: Iterable[psutil.Process]) -> str:
        if time.monotonic() - self._looked < SECONDS_BETWEEN_LOOKS:
            return ""
        self._looked, held, written = time.monotonic(), {}, 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                held[process] = process.memory_info().rss
                written = max(written, process.io_counters().write_bytes)
        if sum(held.values()) > self._most_memory:
            held = {process: _own_memory(process) for process in held}
        if sum(held.values()) > self._most_memory:
            size, largest = f"{self._most_memory / 2**30:.0f} GB", max(held, key=held.__getitem__)
            self.excess = f"it takes over {size} of memory, most of it in {_program(largest)}"
        elif written > MOST_WRITTEN:
            self.excess = f"it writes over {MOST_WRITTEN >> 30} GB"
        if self.excess and (file := self._large_file()):
            self.excess += f", after it opened {file.name} of {file.stat().st_size / 2**30:.1f} GB"
        return self.excess

    def _large_file(self) -> Path | None:
        opened = (Path(path) for _, path in self._recording.events("opened"))
        largest = max(filter(os.path.isfile, opened), key=os.path.getsize, default=None)
        return largest if largest and largest.stat().st_size > LARGE_FILE else None


def _own_memory(process: psutil.Process) -> int:
    """Return its share of the memory that is not a mapped file. That is slower to read than RSS."""
    with contextlib.suppress(OSError):
        totals = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        return 1024 * sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", totals, re.M)))
    return 0


def _program(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        scripts = (Path(word).name for word in process.cmdline() if word.endswith(".py"))
        return next(scripts, process.name())
    return "a process that has ended"
