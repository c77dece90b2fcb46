"""Joins an axis, the prober and the search algorithms, which know nothing of each other."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Generic, TypeVar

from driftbisect.investigation.axis import Axis
from driftbisect.model.report import Change, Results, Runs
from driftbisect.model.stack import Stack
from driftbisect.model.variant import Variant
from driftbisect.probes.prober import Prober
from driftbisect.search.bisection import Boundary, States
from driftbisect.search.evidence import Evidence
from driftbisect.util.errors import Unbuildable
from driftbisect.workloads.command.baseline import Baseline

T = TypeVar("T")
U = TypeVar("U")

# For each case, the states that a search expects to meet.
Expected = Mapping[str, Collection[str | None]]


class Narrowing(Generic[T]):
    """The runs made so far along one axis. `evidence` asks for more of them as it searches."""

    def __init__(
        self,
        axis: Axis[T],
        prober: Prober,
        baseline: Baseline | None,
        expected: Expected | None = None,
    ) -> None:
        """With `expected`, a case counts as untestable wherever it has any other state."""
        self.axis = axis
        self.prober = prober
        self.baseline = baseline
        self.evidence: Evidence[T] = Evidence(self._run, prober.options.repeat)
        # Why a point could not be installed.
        self.problems: dict[T, str] = {}
        self._expected = expected
        self._variant: Callable[..., Variant] = functools.cache(axis.variant)
        self._results: dict[tuple[T, int], Results] = {}

    def along(self, axis: Axis[U], expected: Expected | None = None) -> "Narrowing[U]":
        """Start on another axis, with the same workload and baseline."""
        return Narrowing(axis, self.prober, self.baseline, expected)

    def stack(self, point: T) -> Stack:
        return self._variant(point).stack

    def results(self, point: T, cases: Iterable[str]) -> Results:
        """Return the result that stands for each case, or none if the point cannot be installed."""
        results = {}
        for case in self.evidence.states(point, cases):
            run = self._results[point, self.evidence.telling(point, case)]
            if case in run:
                results[case] = run[case]
        return results

    def change(self, boundary: Boundary[T]) -> Change:
        """Return the results and the counts of runs before and after the boundary."""
        case = boundary.case
        return Change(
            before=self.results(boundary.before, [case])[case],
            after=self.results(boundary.after, [case])[case],
            runs_before=self._runs(boundary.before, case),
            runs_after=self._runs(boundary.after, case),
        )

    def doubt(self, boundary: Boundary[T]) -> str:
        """Explain to the user why a boundary could not be confirmed."""
        counts = " and ".join(
            f"{self._runs(point, boundary.case)} on {self.axis.label(point)}"
            for point in (boundary.before, boundary.after)
        )
        repeat = max(12, 4 * self.prober.options.repeat)
        return (
            f"Runs of one stack disagree, so nothing is blamed: {boundary.case} failed {counts}. "
            f"Make the test repeatable, or add --repeat {repeat}."
        )

    def _runs(self, point: T, case: str) -> Runs:
        failed, total = self.evidence.count(point, case)
        return Runs(failed=failed, total=total)

    def _run(self, point: T, cases: list[str], attempt: int) -> States:
        name, results = self.axis.label(point), self._results.setdefault((point, attempt), {})
        try:
            results |= self.prober.probe(name, self._variant(point), cases, attempt, self.baseline)
        except Unbuildable as problem:
            self.problems[point] = str(problem)
            self.prober.recorder.add_unbuildable(name, str(problem))
        return {
            case: result.state
            for case, result in results.items()
            if not self._expected or result.state in self._expected[case]
        }
