"""Joins an axis, the prober and the search algorithms, which know nothing of each other."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from driftbisect.investigation.axis import Axis
from driftbisect.investigation.cost_judge import CostJudge
from driftbisect.investigation.judge import NOISY, Judge
from driftbisect.model import cost
from driftbisect.model.failure import same_failure
from driftbisect.model.finding import Change, Runs
from driftbisect.model.judgement import Different, Distance, Judgement, NotJudged
from driftbisect.model.result import Result, Results
from driftbisect.model.stack import Stack
from driftbisect.model.variant import ProjectCommit, Variant
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.prober import Prober
from driftbisect.search.bisection import Boundary, State, States, search, survey
from driftbisect.search.evidence import CONFIRMING_RUNS, Evidence, Settled
from driftbisect.util.errors import Unbuildable
from driftbisect.workloads.command.tracing.job_trace import traced_steps_of

T = TypeVar("T")
U = TypeVar("U")

# For each case, the states that a search expects to meet.
Expected = Mapping[str, Collection[State | None]]


class Bisector(Generic[T]):
    """The runs made so far along one axis. `evidence` asks for more of them as it searches."""

    def __init__(self, axis: Axis[T], prober: Prober, baseline: Baseline) -> None:
        self.axis = axis
        self.prober = prober
        self.baseline = baseline
        self.evidence: Evidence[T] = Evidence(
            self._run, prober.options.repeat, self._is_exact, self._start, prober.width, cost.CASES
        )
        # Why a point could not be installed.
        self.problems: dict[T, str] = {}
        self.judge = Judge(baseline, CostJudge(prober.turns, prober.workload.job))
        self._expected: Expected | None = None
        # The commit of the user's that every point gets, if the axis does not choose one.
        self.commit: ProjectCommit | None = None
        self._variant: Callable[..., Variant] = functools.cache(self._variant_at)
        self._results: dict[T, dict[int, Results]] = {}

    def along(self, axis: Axis[U], expected: Expected | None = None) -> "Bisector[U]":
        """Go on along another axis, with what is known of the workload so far.

        With `expected`, a case counts as untestable wherever it has any other state.
        """
        other = Bisector(axis, self.prober, self.baseline)
        other.judge, other._expected = self.judge, expected
        other.commit = self.commit
        other.evidence.flaky = self.evidence.flaky
        return other

    def stack(self, point: T) -> Stack:
        return self._variant(point).stack

    def results(self, point: T, cases: Iterable[str]) -> Results:
        """Return the result that stands for each case, or none if the point cannot be installed."""
        results = {}
        for case in self.evidence.states(point, cases):
            run = self._results[point][self.evidence.deciding_attempt(point, case)]
            if case in run:
                results[case] = run[case]
        return results

    def settle(
        self,
        points: Sequence[T],
        cases: Sequence[str],
        find: Callable[..., list[Boundary[T]]] = search,
    ) -> Settled[T]:
        """Search the points with `find`, and confirm the boundaries with further runs."""

        def find_steps(*arguments: Any) -> list[Boundary[T]]:
            # Values that drift slowly pass a limit somewhere. That is no boundary.
            steps = filter(self.differs, find(*arguments))
            # A scan tells a range's whole history, and a bisect what differs between its ends.
            return [s for s in steps if find is survey or not self._is_undone(s, points[-1])]

        return self._without_noise(self.evidence.settle(points, cases, find_steps))

    def tell_apart(
        self, before: T, after: T, cases: Sequence[str], runs: int = CONFIRMING_RUNS
    ) -> Settled[T]:
        """Confirm, with that many runs of each, that the two points differ in these cases."""
        return self._without_noise(self.evidence.tell_apart(before, after, cases, runs))

    def compare(self, boundary: Boundary[T]) -> Judgement:
        """Judge the case's results at the boundary's two points."""
        before, after = self._around(boundary)
        if not (before and after):
            return NotJudged("gave no result on one of the stacks")
        return self.judge.compare(before, after)

    def differs(self, boundary: Boundary[T]) -> bool:
        return isinstance(self.compare(boundary), Different)

    def change(self, boundary: Boundary[T]) -> Change:
        """Return the results and the counts of runs before and after the boundary."""
        before, after = self._around(boundary)
        assert before and after
        return Change(
            before=before,
            after=after,
            runs_before=self._runs(boundary.before, boundary.case),
            runs_after=self._runs(boundary.after, boundary.case),
            distance=self._move(boundary),
        )

    def doubt(self, boundary: Boundary[T]) -> str:
        """Explain to the user why a boundary could not be confirmed."""
        case, points = boundary.case, (boundary.before, boundary.after)
        old, new = map(self.axis.label, points)
        if case in cost.CASES:
            return (
                f"From {old} to {new}, {case} changes, but no two neighbours were shown to differ "
                "by the limit, so nothing is blamed. It may change in small steps. Try a lower "
                "--cost-limit, or more --cost-runs."
            )
        if case not in self.evidence.flaky and self._move(boundary):
            return (
                f"From {old} to {new}, {case} drifts in steps that are each too small to count, "
                "so nothing is blamed."
            )
        counts = " and ".join(f"{self._runs(p, case)} on {self.axis.label(p)}" for p in points)
        repeat = max(12, 4 * self.prober.options.repeat)
        return (
            f"Runs of one stack disagree, so nothing is blamed: {case} failed {counts}. "
            f"Make the test repeatable, or add --repeat {repeat}."
        )

    def _variant_at(self, point: T) -> Variant:
        variant = self.axis.variant(point)
        return replace(variant, commit=variant.commit or self.commit)

    def _without_noise(self, settled: Settled[T]) -> Settled[T]:
        """Drop the moves that the confirming runs have shown to be noise."""
        noise = [
            boundary
            for boundary in [*settled.confirmed, *settled.doubtful]
            if boundary.case not in self.evidence.flaky and self._is_noise(boundary)
        ]
        for boundary in noise:
            if self.compare(boundary) == NOISY:
                self.prober.recorder.note(f"Not judged: {boundary.case} {NOISY.reason}.")
        unproved = [boundary for boundary in noise if boundary.case in cost.CASES]
        return Settled(
            confirmed=[b for b in settled.confirmed if b not in noise and self.differs(b)],
            doubtful=[b for b in settled.doubtful if b not in noise] + unproved,
        )

    def _is_undone(self, boundary: Boundary[T], last: T) -> bool:
        """Return whether only the size of a failure changes, which is fixed by the last point."""
        before, after = self._around(boundary)
        assert before and after
        at_last = self.results(last, [boundary.case]).get(boundary.case)
        is_fixed = at_last is not None and at_last.outcome == "pass"
        return is_fixed and same_failure(after, before.signature)

    def _is_noise(self, boundary: Boundary[T]) -> bool:
        states = {self.evidence.state(p, boundary.case) for p in (boundary.before, boundary.after)}
        return len(states - {None}) == 2 and not self.differs(boundary)

    def _around(self, boundary: Boundary[T]) -> tuple[Result | None, Result | None]:
        case = boundary.case
        before, after = (self.results(p, [case]) for p in (boundary.before, boundary.after))
        return before.get(case), after.get(case)

    def _move(self, boundary: Boundary[T]) -> Distance | None:
        judgement = self.compare(boundary)
        return judgement.distance if isinstance(judgement, Different) else None

    def _runs(self, point: T, case: str) -> Runs:
        failed, total = self.evidence.count(point, case)
        return Runs(failed=failed, total=total)

    def _is_exact(self, point: T, case: str) -> bool:
        """Return whether a seeded case has computed exactly the same in each run so far."""
        traces = {run[case].trace for run in self._results[point].values() if case in run}
        if self.prober.workload.job.is_traced:
            traces = {trace and traced_steps_of(trace) for trace in traces}
        return (
            self.prober.workload.cases[case].is_seeded and len(traces) == 1 and None not in traces
        )

    def _start(self, point: T, cases: list[str], attempt: int) -> None:
        if point in self.problems:
            return
        try:
            self.prober.start(self._variant(point), cases, attempt, self.baseline)
        except Unbuildable as problem:
            self._give_up(point, problem)

    def _give_up(self, point: T, problem: Unbuildable) -> None:
        self.problems[point] = str(problem)
        self.prober.recorder.add_unbuildable(self.axis.label(point), str(problem))

    def _run(self, point: T, cases: list[str], attempt: int) -> States:
        name = self.axis.label(point)
        results = self._results.setdefault(point, {}).setdefault(attempt, {})
        if point in self.problems:
            return {}
        try:
            variant = self._variant(point)
            for result in self.prober.probe(name, variant, cases, attempt, self.baseline).values():
                self.judge.add(name, variant, result)
                results[result.case] = result
        except Unbuildable as problem:
            self._give_up(point, problem)
        states = {case: self.judge.state(results[case]) for case in cases if case in results}
        expected = self._expected
        return {c: state for c, state in states.items() if not expected or state in expected[c]}
