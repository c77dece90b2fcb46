"""Finds which of many changes cause a result, such as which upgrades of a lock file break a case.

With no change applied, each case has its state in `start`. With all of them, it has its state in
`goal`. The search applies the changes in a fixed order, and bisects for the first one at which a
case reaches its goal. That change is needed. If it is not enough alone, the search is repeated
among the changes before it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from driftbisect.search.bisection import States, grouped, search

Changes = frozenset[str]
# Some changes, and the cases that they take to their goal when they are applied together.
Cause = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Subsets:
    # Returns the given changes, with all the others that have to be applied along with them.
    closure: Callable[[Iterable[str]], Changes]
    # Applies the changes, runs the cases and returns their states.
    probe: Callable[[Changes, list[str]], States]
    start: States
    goal: States

    def causes(self, order: list[str], cases: list[str]) -> Iterator[Cause]:
        """Yield the smallest sets of changes that take some of the cases to their goal.

        A case can have several independent causes, so the changes outside each set are tried too.
        """
        for needed, explained in self._smallest([], order, cases):
            yield needed, explained
            rest = [change for change in order if self.closure([change]).isdisjoint(needed)]
            if rest and (also_reached := self._reaching_goal(rest, explained)):
                yield from self.causes(rest, also_reached)

    def _smallest(self, needed: list[str], rest: list[str], cases: list[str]) -> Iterator[Cause]:
        """Yield the causes that consist of the `needed` changes and, if they must, of `rest`."""
        reached = self._reaching_goal(needed, cases) if needed else []
        if reached:
            yield self._without_spare_changes(needed, reached), reached

        # A change that earlier ones already bring along is no step of its own.
        steps: list[str] = []
        for change in rest:
            if change not in self.closure(needed + steps):
                steps.append(change)
        if not steps:
            return

        def probe_first_steps(count: int, cases: list[str]) -> States:
            return self.probe(self.closure(needed + steps[:count]), cases)

        start = {case: self.start[case] for case in cases if case not in reached}
        boundaries = search(range(len(steps) + 1), start, self.goal, probe_first_steps)
        for group in grouped(boundaries):
            # This spans several steps if those between them could not be tested.
            first, last = group[0].before, group[0].after
            changed_here = [boundary.case for boundary in group]
            yield from self._smallest(needed + steps[first:last], steps[:first], changed_here)

    def _without_spare_changes(self, changes: list[str], cases: list[str]) -> list[str]:
        """Drop each change without which all the cases still reach their goal."""
        kept = changes
        for change in changes:
            others = [other for other in kept if other != change]
            if others and self._reaching_goal(others, cases) == cases:
                kept = others
        return kept

    def _reaching_goal(self, changes: list[str], cases: list[str]) -> list[str]:
        """Apply the changes, and return the cases that then have their goal state."""
        states = self.probe(self.closure(changes), cases)
        return [case for case in cases if states.get(case) == self.goal[case]]
