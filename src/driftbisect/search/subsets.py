"""Finds the smallest sets of changes that bring a result. It knows nothing of what they are."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from driftbisect.search.bisection import States, grouped, search

Changes = frozenset[str]
Cause = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Subsets:
    # Some changes, and all that they force.
    closure: Callable[[Iterable[str]], Changes]
    probe: Callable[[Changes, list[str]], States]
    # The states with no change, and with all.
    start: States
    goal: States

    def causes(self, order: list[str], cases: list[str]) -> Iterator[Cause]:
        """Changes that are enough together, and their cases. Those left over may be enough too."""
        for needed, own in self._smallest([], order, cases):
            yield needed, own
            rest = [change for change in order if self.closure([change]).isdisjoint(needed)]
            if rest and (again := self._reached(rest, own)):
                yield from self.causes(rest, again)

    def _smallest(self, needed: list[str], rest: list[str], cases: list[str]) -> Iterator[Cause]:
        """The change that first brings the goal is needed. Any others come before it."""
        reached = self._reached(needed, cases) if needed else []
        if reached:
            yield self._pruned(needed, reached), reached
        steps: list[str] = []
        for change in rest:
            steps += [] if change in self.closure(needed + steps) else [change]

        def probe(count: int, cases: list[str]) -> States:
            return self.probe(self.closure(needed + steps[:count]), cases)

        start = {case: self.start[case] for case in cases if case not in reached and steps}
        for group in grouped(search(range(len(steps) + 1), start, self.goal, probe)):
            first, last = group[0].before, group[0].after
            own = [boundary.case for boundary in group]
            yield from self._smallest(needed + steps[first:last], steps[:first], own)

    def _pruned(self, needed: list[str], cases: list[str]) -> list[str]:
        for change in needed[:]:
            others = [other for other in needed if other != change]
            if others and self._reached(others, cases) == cases:
                needed = others
        return needed

    def _reached(self, changes: list[str], cases: list[str]) -> list[str]:
        states = self.probe(self.closure(changes), cases)
        return [case for case in cases if states.get(case) == self.goal[case]]
