"""Runs a traced job again in another way, on the variant where it left a trace."""

import time
from collections.abc import Callable
from dataclasses import replace

from driftbisect.cache import traces
from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.environments.venvs import Environments
from driftbisect.model.result import Result
from driftbisect.model.stack import Stack
from driftbisect.model.variant import Variant
from driftbisect.probes.executor import Executor, Task
from driftbisect.util import files, paths, progress
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.tracing.rerun import Rerun


class Reruns:
    """A `Rerunner`. Its runs serve a comparison, and are no probes of their own."""

    def __init__(
        self,
        workload: Workload,
        environments: Environments,
        executor: Executor,
        where: Callable[[Stack], str],
    ) -> None:
        """`where` gives the name of a stack's folder of traces."""
        self._workload, self._executor, self._where = workload, executor, where
        self._environments = environments
        # By trace: the name and the variant of the first probe that left it.
        self._origins: dict[str, tuple[str, Variant]] = {}
        # The stack that saved the models of a job in miniature.
        self._saver: Stack | None = None
        self._results: dict[str, Result] = {}

    def remember(self, trace: str, name: str, variant: Variant, saver: Stack) -> None:
        self._saver = saver
        self._origins.setdefault(trace, (name, variant))

    def __call__(self, trace: str, how: Rerun, attempt: int = 1) -> Result:
        name, variant = self._origins[trace]
        return self.on(name, self._environments.get(variant), how, attempt)

    def on(self, name: str, environment: Environment, how: Rerun, attempt: int = 1) -> Result:
        variant = environment.variant
        folder = traces.folder(self._where(variant.stack))
        folders = TraceFolders(folder, traces.folder(self._where(self._saver or variant.stack)))
        key = paths.digest(folder.name, folders.saver.name, *variant.changes, how.text, attempt)
        if key not in self._results:
            request = folder / f"rerun-{paths.digest(how.text)}.json"
            folder.mkdir(parents=True, exist_ok=True)
            files.write_atomically(request, how.text.encode())
            variables = {**how.variables, "DRIFTBISECT_RERUN": str(request)}
            variant = replace(variant, variables=(*variant.variables, *variables.items()))
            environment = replace(environment, variant=replace(variant, watched=frozenset()))
            task = Task(key, self._workload, environment, [CASE], folders, True)
            started = time.monotonic()
            with progress.doing(f"{name}: again, {how}"):
                (self._results[key],) = self._executor.results(task)
            progress.say(f"{name}: again, {how} ({time.monotonic() - started:.0f} s)")
        return self._results[key]
