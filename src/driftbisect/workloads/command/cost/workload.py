"""Runs the user's job for --cost. Beside the job's own case, it has one for each kind of cost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.model import cost
from driftbisect.model.flags import as_flags
from driftbisect.model.result import Result
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.workload import Command


class CommandWithCost(Workload):
    def __init__(self, job: CommandOptions, command: Callable[[CommandOptions], Command]) -> None:
        self.job = job
        self._measured = command(replace(job, trace=False, metrics=()))
        # Tracing takes time and memory, and metrics need the whole job. So those are other runs.
        self._judged = command(replace(job, cost=False)) if job.trace or job.metrics else None
        self.hardware, self.timeout = self._measured.hardware, self._measured.timeout
        costs = cost.CASES if self.hardware.gpus else (cost.MEMORY, cost.TIME)
        self.cases = {
            **(self._judged or self._measured).cases,
            **dict.fromkeys(costs, self._measured.cases[CASE]),
        }

    def flags(self, case: str) -> list[str]:
        return as_flags(self.job)

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        """A case of cost passes if the run was measured. Only another variant can judge it."""
        if self._judged and CASE in cases:
            yield from self._judged.run(environment, [CASE], folders)
        if measured := [case for case in cases if case != CASE or not self._judged]:
            (result,) = self._measured.run(environment, [CASE], folders)
            for case in measured:
                yield result if case == CASE else _of_cost(result, case)


def _of_cost(result: Result, case: str) -> Result:
    own = result.model_copy(update={"case": case, "log": "" if result.usage else result.log})
    if result.failed and result.cause != "machine":
        own.outcome, own.signature, own.cause = "skip", "", None
        own.message = f"the job failed, which says nothing of its cost: {result.message}"
    return own
