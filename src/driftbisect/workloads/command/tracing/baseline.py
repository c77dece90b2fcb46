"""Judges a run's trace by repeated runs of a good stack, and by how much those runs differ."""

import functools
from dataclasses import dataclass, field

from driftbisect.model.judgement import Distance, NotJudged
from driftbisect.model.result import DIVERGED, Result
from driftbisect.workloads.command.tracing import job_trace
from driftbisect.workloads.command.tracing.comparison import RunComparison, noise_between
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.gaps import Noise
from driftbisect.workloads.command.tracing.rerun import Rerunner

# A command that repeats itself exactly in the fewer runs has no noise. Any other gets the more.
FEWEST_RUNS, MOST_RUNS = 2, 4


@dataclass(frozen=True)
class TraceBaseline:
    # The name of the stack that the runs were made on.
    name: str
    # The name of each run's trace.
    runs: tuple[str, ...]
    rerun: Rerunner
    tolerance: float | None = None
    _comparisons: dict[tuple[str, str], RunComparison] = field(default_factory=dict)

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its trace. One that breaks a rule has one already."""
        if not result.trace:
            return result
        comparison, judged = self.compare(self.runs[0], result.trace), result.model_copy()
        judged.warnings, distance = [*result.warnings, *comparison.notes], comparison.distance
        if isinstance(distance, NotJudged):
            return judged
        judged.divergence = distance.divergence
        if not result.failed:
            judged.error, judged.limit = distance.size, distance.limit
            if distance.ratio > 1 and distance.right_side != "new":
                judged.outcome, judged.signature = "mismatch", DIVERGED
                judged.message = distance.message
        return judged

    def distance(self, old: Result, new: Result) -> Distance | NotJudged | None:
        """Compare two runs directly, allowing for the baseline's noise."""
        return self.compare(old.trace, new.trace).distance if old.trace and new.trace else None

    def compare(self, old: str, new: str) -> RunComparison:
        if (old, new) not in self._comparisons:
            comparison = RunComparison((old, new), self.noise, self.rerun, self.tolerance)
            self._comparisons[old, new] = comparison
        return self._comparisons[old, new]

    @property
    def can_be_compared(self) -> bool:
        """Whether its own runs agree in anything that a model computes."""
        first, last = (job_trace.stored(self.runs[end]) for end in (0, -1))
        return TracePair(first, last, self.noise).compares_a_model

    @functools.cached_property
    def noise(self) -> Noise:
        """For each tensor, the widest gap between the baseline's own runs."""
        first, *others = dict.fromkeys(self.runs)
        return noise_between((job_trace.stored(first), job_trace.stored(one)) for one in others)
