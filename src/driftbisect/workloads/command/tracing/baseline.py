"""Judges a run's trace by repeated runs of a good stack, and by how much those runs differ."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from driftbisect.cache import traces
from driftbisect.model.judgement import Distance
from driftbisect.model.result import DIVERGED, Result
from driftbisect.workloads.command.tracing import gaps, job_trace
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.job_trace import JobTrace, Key

# A command that repeats itself exactly in the fewer runs has no noise. Any other gets the more.
FEWEST_RUNS, MOST_RUNS = 2, 4


@dataclass(frozen=True)
class TraceBaseline:
    # The name of the stack that the runs were made on.
    name: str
    # The name of each run's trace.
    runs: tuple[str, ...]

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its trace, if it has one."""
        if not result.trace or result.outcome != "pass":
            return result
        comparison, judged = self.compare(self.runs[0], result.trace), result.model_copy()
        judged.warnings = [*result.warnings, *comparison.notes()]
        if not comparison.compares_a_model:
            judged.outcome, judged.message = "skip", f"no tensor can be compared with {self.name}"
            return judged
        distance = comparison.distance()
        judged.error, judged.limit = distance.size, distance.limit
        if distance.divergence:
            judged.outcome, judged.signature = "mismatch", DIVERGED
            judged.message, judged.divergence = distance.message, distance.divergence
        return judged

    def distance(self, old: Result, new: Result) -> Distance | None:
        """Compare two runs directly, allowing for the baseline's noise."""
        if not (old.trace and new.trace):
            return None
        return _distance(self, old.trace, new.trace)

    def compare(self, old: str, new: str) -> TracePair:
        return TracePair(_read(old), _read(new), self.noise)

    @functools.cached_property
    def noise(self) -> dict[Key, float]:
        """For each tensor, the widest gap between the baseline's own runs."""
        noise = defaultdict[Key, float](float)
        for other in set(self.runs) - {self.runs[0]}:
            for gap in gaps.measure(_read(self.runs[0]), _read(other), {}):
                noise[gap.key] = max(noise[gap.key], gap.size)
        return dict(noise)


@functools.cache
def _distance(baseline: TraceBaseline, old: str, new: str) -> Distance:
    return baseline.compare(old, new).distance()


@functools.lru_cache(maxsize=4)
def _read(name: str) -> JobTrace:
    return job_trace.read(traces.location(name))
