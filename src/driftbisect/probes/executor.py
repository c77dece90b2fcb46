"""Defines what runs a probe's workload, and implements it for this machine."""

import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.model.result import Result
from driftbisect.workloads.base import Workload, probes_that_fit


@dataclass(frozen=True)
class Task:
    """One run of some cases in one environment."""

    # Equal for two tasks exactly if one run may stand in for the other.
    key: str
    workload: Workload
    environment: Environment
    cases: Sequence[str]
    folders: TraceFolders
    # Whether the run confirms an earlier one, and so must share nothing with any other.
    confirms: bool

    def run(self) -> Iterator[Result]:
        """Run the cases. One that runs out of memory gets a second try, with no other beside it."""
        out_of_memory = []
        for result in self._run(self.cases):
            if result.cause == "memory":
                out_of_memory.append(result.case)
            else:
                yield result
        for case in out_of_memory:
            yield from self._run([case])

    def _run(self, cases: Sequence[str]) -> Iterator[Result]:
        return self.workload.run(self.environment, cases, self.folders, self.confirms)


class Executor(Protocol):
    def hardware(self) -> Hardware:
        """Describe the nodes that run the tasks, which need not include this machine."""

    def width(self, workload: Workload, cases: Sequence[str]) -> int:
        """Return how many tasks of this size run at once, unless the user gives a number."""

    def start(self, task: Task) -> None:
        """Have the task begin, and return at once. Starting it twice does nothing more."""

    def results(self, task: Task) -> Iterator[Result]:
        """Yield the task's results. It is started first, if it has not been."""


class ThisMachine(Executor):
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        # For each started task: its results so far, and then its exception or None.
        self._started: dict[str, queue.SimpleQueue[Result | Exception | None]] = {}

    def hardware(self) -> Hardware:
        return self._hardware

    def width(self, workload: Workload, cases: Sequence[str]) -> int:
        return probes_that_fit(workload, cases)

    def start(self, task: Task) -> None:
        if task.key not in self._started:
            found = self._started[task.key] = queue.SimpleQueue()
            # If the tool ends first, the task's processes end with it.
            threading.Thread(target=_collect, args=(task, found), daemon=True).start()

    def results(self, task: Task) -> Iterator[Result]:
        found = self._started.pop(task.key, None)
        if found is None:
            yield from task.run()
            return
        while item := found.get():
            if isinstance(item, Exception):
                raise item
            yield item


def _collect(task: Task, found: queue.SimpleQueue[Result | Exception | None]) -> None:
    try:
        for result in task.run():
            found.put(result)
    except Exception as error:
        found.put(error)
    found.put(None)
