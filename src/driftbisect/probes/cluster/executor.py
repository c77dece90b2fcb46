"""Runs each task as a Slurm job. Environments are installed beforehand, in the shared cache."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from driftbisect.cache import folders
from driftbisect.machine import hardware, slurm, variables
from driftbisect.machine.hardware import Hardware
from driftbisect.model.result import Result
from driftbisect.probes.cluster.jobs import Jobs
from driftbisect.probes.executor import Executor, Task
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, UsageError
from driftbisect.workloads.base import Workload


class Cluster(Executor):
    def __init__(self, jobs: Jobs, device: str | None) -> None:
        self._jobs, self._device = jobs, device

    def hardware(self) -> Hardware:
        return self._hardware

    @cached_property
    def _hardware(self) -> Hardware:
        """Ask a short job, which also shows early whether the options and the cache will do."""
        key = paths.digest("hardware", self._device)
        found = self._jobs.result(key, partial(hardware.detect, self._device))
        # A job inherits the variables of this process, and Slurm adds some that differ each time.
        return replace(found, settings=paths.digest(variables.lasting()))

    def width(self, workload: Workload, cases: Sequence[str]) -> int:
        return 1  # each job costs the user's share of the cluster

    def start(self, task: Task) -> None:
        self._jobs.start(task.key, partial(_run_on_node, task))

    def results(self, task: Task) -> Iterator[Result]:
        for result in self._jobs.result(task.key, partial(_run_on_node, task)):
            # Built anew, because this process knows of more secrets to hide than the node did.
            yield Result(**dict(result))


def _run_on_node(task: Task) -> list[Result]:
    expected = task.workload.hardware
    found = replace(hardware.detect(expected.device), settings=expected.settings)
    if repr(found) != repr(expected):
        raise UsageError(
            f"One node has {expected.description}, and {os.environ['SLURMD_NODENAME']} has "
            f"{found.description}, or other drivers or compilers. Their results cannot be "
            "compared. Keep to one kind, with --constraint or --partition in --slurm."
        )
    peers = slurm.peers()
    task.workload.hardware = replace(found, peers=peers)
    if peers:
        # The ranks of a case use each other's files.
        tempfile.tempdir = str(folders.create(folders.scratch(task)))
    results = list(task.run())
    for result in results:
        if result.failed and result.cause == "machine":
            raise MachineError(f"The machine failed in {result.case}: {result.message}")
    return results
