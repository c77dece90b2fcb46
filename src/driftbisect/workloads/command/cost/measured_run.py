"""Sets up one measured run of the job, and looks at its processes from outside."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from driftbisect.environments.environment import Environment
from driftbisect.environments.startup.usage import records
from driftbisect.model.result import Result
from driftbisect.workloads.command.cost import profile, usage
from driftbisect.workloads.command.cost.measures import FEWEST_STEPS
from driftbisect.workloads.command.what_ran import skip

# A look is followed by a pause this many times as long, so that looking takes 0.3% of a core.
PAUSE = 300


class MeasuredRun:
    def __init__(self, folder: Path, seconds: float) -> None:
        """The job may go on for that many seconds after its warm-up."""
        self._folder, self._file = folder, folder / records.FILE
        folder.mkdir()
        self._file.touch()
        self.variables = {"DRIFTBISECT_USAGE": str(folder), "DRIFTBISECT_FOLLOW": str(seconds)}
        self._next_look = 0.0
        self._running: set[int] = set()

    def look_at(self, processes: Iterable[psutil.Process]) -> str:
        """Record each process's memory, since not all can record their own. It stops no job."""
        if time.monotonic() < self._next_look:
            return ""
        started, found = time.thread_time(), list[records.Record]()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                record = records.new("seen", process.pid) | records.host_memory(process.pid)
                if (self._folder / f"fork-{process.pid}").exists():
                    record |= records.unshared_memory(process.pid)
                found.append(record | {"cpu": sum(process.cpu_times()[:2])})
        running = {record["process"] for record in found}
        found += [records.new("gone", process) for process in self._running - running]
        records.append(str(self._file), *found)
        self._running = running
        self._next_look = time.monotonic() + PAUSE * (time.thread_time() - started)
        return ""

    def finish(self, result: Result, stopped: str, environment: Environment, current: Path) -> None:
        """Give a result that has passed so far what its run used. That ran in `current`."""
        found = usage.read(self._file, bool(stopped))
        if stopped and (found is None or len(found.steps) < FEWEST_STEPS):
            skip(result, f"the job had taken too few steps when it was stopped {stopped}")
        elif found is None:
            skip(result, "the job started no Python of the stack, so nothing was measured")
        else:
            result.usage = found
            result.profile = profile.read(self._folder, found, environment, current)
