"""What repeated runs prove. A failure counts when it is seen, and a pass only until one is."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from driftbisect.search.bisection import Boundary, States, search

T = TypeVar("T")
PASS = "pass"
# A failure that comes and goes is blamed only if luck would explain the counts this seldom.
MOST_LUCK = 0.001
# A side gets this many times `repeat` runs, or at least the second number, to get there.
MOST_ROUNDS, LEAST_BUDGET = 5, 10


@dataclass(frozen=True)
class Settled(Generic[T]):
    confirmed: list[Boundary[T]]
    doubtful: list[Boundary[T]]


class Evidence(Generic[T]):
    """`run` is given a candidate, some cases and the attempt's number, which starts at 1."""

    def __init__(self, run: Callable[[T, list[str], int], States], repeat: int) -> None:
        self._run = run
        self._repeat = repeat
        self._budget = max(MOST_ROUNDS * repeat, LEAST_BUDGET)
        self._attempts: dict[tuple[T, str], list[str | None]] = defaultdict(list)
        self._flaky: set[str] = set()
        self._reversals = 0

    def states(self, candidate: T, cases: Iterable[str], rounds: int = 1) -> States:
        """Run each case until it fails, or has passed `repeat` times in each round."""

        def undecided(case: str) -> bool:
            made = len(self._attempts[candidate, case])
            return not made or (self.state(candidate, case) == PASS and made < most)

        cases, most = list(cases), rounds * self._repeat
        while pending := list(filter(undecided, cases)):
            self._once_more(candidate, pending)
        return {case: self.state(candidate, case) for case in cases}

    def state(self, candidate: T, case: str) -> str | None:
        attempts = self._attempts[candidate, case]
        return attempts[self.telling(candidate, case) - 1] if attempts else None

    def telling(self, candidate: T, case: str) -> int:
        """The attempt that stands for them all: the first to fail, or else the first."""
        attempts = enumerate(self._attempts[candidate, case], start=1)
        return next((number for number, state in attempts if state not in (PASS, None)), 1)

    def count(self, candidate: T, case: str) -> tuple[int, int]:
        """How many runs failed, and of how many."""
        runs = self._runs(candidate, case)
        return len(runs) - runs.count(PASS), len(runs)

    def settle(
        self,
        candidates: Sequence[T],
        cases: Sequence[str],
        find: Callable[..., list[Boundary[T]]] = search,
    ) -> Settled[T]:
        """Search and confirm. Where a confirmation overturns a pass, search again."""
        ends = candidates[0], candidates[-1]
        first, last = (self.states(end, cases) for end in ends)
        differing = [c for c in cases if first[c] and last[c] and first[c] != last[c]]
        self.doubt_agreement(ends, cases)

        while True:
            found = find(candidates, *(self.states(end, cases) for end in ends), self.states)
            reversals = self._reversals
            confirmed = self._confirm(found)
            if reversals == self._reversals:
                break
        vanished = [case for case in differing if case not in {b.case for b in found}]
        doubtful = [boundary for boundary in found if boundary not in confirmed]
        return Settled(confirmed, doubtful + [Boundary(case, *ends, ()) for case in vanished])

    def doubt_agreement(self, ends: Sequence[T], cases: Sequence[str]) -> None:
        """With repeats, "nothing changed" is as easily wrong as any answer, so it is confirmed."""
        first, last = (self.states(end, cases) for end in ends)
        for end in ends if self._repeat > 1 else []:
            self.states(end, [case for case in cases if first[case] == last[case]], rounds=2)

    def tell_apart(self, one: T, other: T, cases: Sequence[str]) -> list[str]:
        """The cases for which further runs bear out that the two differ."""
        for side in (one, other):
            self.states(side, cases)
        return [b.case for b in self._confirm([Boundary(case, one, other, ()) for case in cases])]

    def _confirm(self, boundaries: Sequence[Boundary[T]]) -> list[Boundary[T]]:
        """A candidate with a boundary on each side runs once for both."""
        while True:
            wanted: dict[T, dict[str, None]] = defaultdict(dict)
            for boundary in boundaries:
                for side in self._next(boundary.before, boundary.after, boundary.case):
                    wanted[side][boundary.case] = None
            if not wanted:
                return [b for b in boundaries if self._proven(b.before, b.after, b.case)]
            for side, cases in wanted.items():
                self._once_more(side, list(cases))

    def _next(self, one: T, other: T, case: str) -> list[T]:
        """The sides that need another run."""
        if not self._disjoint(one, other, case) or self._proven(one, other, case):
            return []
        made = {side: len(self._attempts[side, case]) for side in (one, other)}
        short = [side for side in made if not self._repeated(side, case)]
        fewest = [side for side in made if made[side] == min(made.values())]
        return [side for side in short or fewest if made[side] < self._budget]

    def _disjoint(self, one: T, other: T, case: str) -> bool:
        """Whether they differ, and neither has ever shown the other's failure."""
        a, b = self.state(one, case), self.state(other, case)
        shared = {a, b} & set(self._runs(one, case)) & set(self._runs(other, case))
        return bool(a and b and a != b and shared <= {PASS})

    def _repeated(self, side: T, case: str) -> bool:
        state = self.state(side, case)
        return self._runs(side, case).count(state) >= 2 * (self._repeat if state == PASS else 1)

    def _proven(self, one: T, other: T, case: str) -> bool:
        return self._disjoint(one, other, case) and all(
            self._repeated(side, case)
            and (case not in self._flaky or self._luck(side, rival, case) <= MOST_LUCK)
            for side, rival in [(one, other), (other, one)]
        )

    def _luck(self, side: T, rival: T, case: str) -> float:
        """Fisher's exact test: the chance of all these failures on one side, were both alike."""
        state, own = self.state(side, case), self._runs(side, case)
        failures, total = own.count(state), len(own) + len(self._runs(rival, case))
        return 0.0 if state == PASS else math.comb(len(own), failures) / math.comb(total, failures)

    def _runs(self, candidate: T, case: str) -> list[str | None]:
        return [state for state in self._attempts[candidate, case] if state]

    def _once_more(self, candidate: T, cases: list[str]) -> None:
        by_attempt = defaultdict(list)
        for case in cases:
            by_attempt[len(self._attempts[candidate, case]) + 1].append(case)
        for attempt, together in by_attempt.items():
            states = self._run(candidate, together, attempt)
            for case in together:
                before = self.state(candidate, case)
                self._attempts[candidate, case].append(states.get(case))
                self._reversals += before not in (None, self.state(candidate, case))
                if len(set(self._runs(candidate, case))) > 1:
                    self._flaky.add(case)
