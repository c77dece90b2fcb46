"""Evidence about real candidates: each has a name and a stack, and the lab runs it."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from .evidence import Evidence
from .lab import Lab, Results
from .model import Change, Runs
from .search import Boundary, States
from .stacks import Stack
from .work import Work

T = TypeVar("T")


class Bench(Evidence[T]):
    def __init__(
        self,
        lab: Lab,
        work: Work,
        name: Callable[[T], str],
        stack: Callable[[T], Stack],
        overlaid: Collection[str] = (),
        known: Mapping[str, Collection[str | None]] | None = None,
    ) -> None:
        """With `known`, a case counts as untestable wherever its state is another."""
        super().__init__(self._states, lab.options.repeat)
        self._lab, self._work, self._overlaid = lab, work, overlaid
        self._known = known
        self.name = name
        self.stack: Callable[..., Stack] = functools.cache(stack)
        self._results: dict[tuple[T, int], Results] = {}

    def results(self, candidate: T, cases: Iterable[str]) -> Results:
        """The run that stands for each case. None, where the candidate cannot be installed."""
        runs = {
            case: self._results[candidate, self.telling(candidate, case)]
            for case in self.states(candidate, cases)
        }
        return {case: run[case] for case, run in runs.items() if case in run}

    def change(self, boundary: Boundary[T]) -> Change:
        case, sides = boundary.case, (boundary.before, boundary.after)
        before, after = (self.results(side, [case])[case] for side in sides)
        return Change(
            before=before,
            after=after,
            runs_before=self.runs(sides[0], case),
            runs_after=self.runs(sides[1], case),
        )

    def runs(self, candidate: T, case: str) -> Runs:
        failed, total = self.count(candidate, case)
        return Runs(failed=failed, total=total)

    def doubt(self, boundary: Boundary[T]) -> str:
        sides = [
            (self.name(s), self.runs(s, boundary.case)) for s in (boundary.before, boundary.after)
        ]
        counts = " and ".join(f"{runs} on {name}" for name, runs in sides)
        return (
            f"Runs of one stack disagree, so nothing is blamed: {boundary.case} failed {counts}. "
            f"Make the test repeatable, or add --repeat {max(12, 4 * self._lab.options.repeat)}."
        )

    def _states(self, candidate: T, cases: list[str], attempt: int) -> States:
        name, results = self.name(candidate), self._results.setdefault((candidate, attempt), {})
        with self._lab.stepping_around(name):
            stack = self.stack(candidate)
            results |= self._lab.probe(name, stack, self._work, cases, attempt, self._overlaid)
        states = {case: result.state for case, result in results.items()}
        return {c: s for c, s in states.items() if not self._known or s in self._known[c]}
