"""Runs the job on two variants in turns, so that a change of the machine meets both alike.

Times are kept only in this process, and are compared only within the turns that gave them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from filelock import FileLock

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.venvs import Environments
from driftbisect.model.cost import TIME
from driftbisect.model.result import Result
from driftbisect.model.variant import Variant
from driftbisect.util import paths, progress
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command.cost.measures import Measure
from driftbisect.workloads.command.cost.profile import Profile

# In a profile, a kernel's time is to fall on the function that has launched it.
_PROFILING = (("DRIFTBISECT_PROFILE", "1"), ("CUDA_LAUNCH_BLOCKING", "1"))


class NotMeasured(Exception):
    """A run gave no figures. The message says why."""


@dataclass(frozen=True)
class Subject:
    """A variant that has had a first run, which has filled its caches."""

    name: str
    variant: Variant

    @property
    def key(self) -> str:
        """Equal for two subjects exactly if they run the same."""
        return paths.digest(
            self.variant.stack.python, self.variant.stack.pins, *self.variant.changes
        )


class Turns:
    def __init__(self, workload: Workload, environments: Environments) -> None:
        self._workload, self._environments = workload, environments
        # By the keys of two subjects, the results of each turn.
        self._turns: dict[tuple[str, str], list[list[Result]]] = defaultdict(list)
        self._profiles: dict[str, Profile] = {}

    def measures(self, case: str, old: Subject, new: Subject) -> Iterator[Measure]:
        """Yield the measure of the turns so far, and again after each further turn."""
        turns = self._turns[old.key, new.key]
        while True:
            if len(turns) > 1:
                olds, news = ([turn[side].usage for turn in turns] for side in (0, 1))
                measure = Measure(case, (olds, news))
                if measure.was_stopped and not measure.steps:
                    raise NotMeasured("the job takes steps on only one of the stacks")
                yield measure
            # Who goes first changes each time, so that a steady drift cancels out.
            order = -1 if len(turns) % 2 else 1
            activity = f"{old.name} and {new.name}: timing turn {len(turns) + 1}"
            with progress.doing(activity), FileLock(paths.cache() / "cost.lock"):
                turns.append([self._run(subject) for subject in [old, new][::order]][::order])

    def profile(self, subject: Subject) -> Profile:
        if subject.key not in self._profiles:
            with (
                progress.doing(f"{subject.name}: profiling"),
                FileLock(paths.cache() / "cost.lock"),
            ):
                self._profiles[subject.key] = self._run(subject, _PROFILING).profile or Profile()
        return self._profiles[subject.key]

    def _run(self, subject: Subject, variables: tuple[tuple[str, str], ...] = ()) -> Result:
        environment = self._environments.get(subject.variant)
        variables = (*subject.variant.variables, *variables)
        # Watching for a package's calls would slow the job down.
        variant = replace(subject.variant, variables=variables, watched=frozenset())
        no_traces = TraceFolders(paths.cache(), paths.cache())
        (result,) = self._workload.run(replace(environment, variant=variant), [TIME], no_traces)
        if not result.usage:
            raise NotMeasured(f"on {subject.name}, {result.message}")
        return result
