"""Repeats runs until they show whether a boundary is real, or could be chance.

A candidate is whatever is searched, such as a release. A boundary is two candidates on which a case
has different states. One failing run marks a candidate as bad. A pass is provisional, and a later
failure overturns it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from driftbisect.search.bisection import Boundary, State, States, search

T = TypeVar("T")

# How many runs must agree on each of a boundary's two candidates. If every candidate fails half
# the time, four passes and four failures come up by chance in 0.8% of searches.
CONFIRMING_RUNS = 4
# This many are enough if something else rules out chance, such as runs that are equal bit for bit.
FEWEST_RUNS = 2
# A failure that comes and goes is blamed only if chance would explain its counts this seldom.
# Without --repeat the limit is tighter, so that with the 0.8% above the total stays under 1%.
MOST_CHANCE, MOST_CHANCE_WITHOUT_REPEATS = 0.001, 0.0001
# The most runs of a case on one candidate: MOST_ROUNDS times `repeat`, or LEAST_BUDGET if more.
MOST_ROUNDS, LEAST_BUDGET = 5, 10


def is_pass(state: State | None) -> bool:
    return state is not None and state.passed


@dataclass(frozen=True)
class Settled(Generic[T]):
    """The boundaries of a search, after further runs have tested each of them."""

    confirmed: list[Boundary[T]]
    # Differences that were seen, and that further runs did not bear out.
    doubtful: list[Boundary[T]]


class Evidence(Generic[T]):
    """Keeps the state of every run of a search, and decides which runs are still needed."""

    def __init__(
        self,
        run: Callable[[T, list[str], int], States],
        repeat: int,
        is_exact: Callable[[T, str], bool] = lambda candidate, case: False,
        start: Callable[[T, list[str], int], None] = lambda candidate, cases, attempt: None,
        width: Callable[[Sequence[str]], int] = lambda cases: 1,
        tested_apart: Collection[str] = (),
    ) -> None:
        """`run` is given a candidate, some cases and the attempt's number, which starts at 1.

        A candidate passes a case once it has passed `repeat` times. `is_exact` says whether a
        candidate's runs of a case have been equal bit for bit. `start` announces a call of `run`,
        so that as many runs can overlap as `width` allows. The cases that are `tested_apart` get no
        confirming runs here.
        """
        self._run, self._start, self.width = run, start, width
        self._repeat, self._tested_apart = repeat, tested_apart
        self._is_exact = is_exact
        self._most_chance = MOST_CHANCE if repeat > 1 else MOST_CHANCE_WITHOUT_REPEATS
        self._budget = max(MOST_ROUNDS * repeat, LEAST_BUDGET)
        self._attempts: dict[tuple[T, str], list[State | None]] = defaultdict(list)
        # How often a failure has overturned a pass.
        self._reversals = 0
        # The cases that have had two different states on one candidate.
        self.flaky: set[str] = set()

    def states(self, candidate: T, cases: Iterable[str], rounds: int = 1) -> States:
        """Run each case until it fails or has passed `rounds` times `repeat` runs."""
        cases, most = list(cases), rounds * self._repeat

        def is_undecided(case: str) -> bool:
            made = len(self._attempts[candidate, case])
            return not made or (is_pass(self.state(candidate, case)) and made < most)

        while pending := list(filter(is_undecided, cases)):
            self._run_again(candidate, pending)
        return {case: self.state(candidate, case) for case in cases}

    def run_together(self, probes: Mapping[T, Sequence[str]]) -> None:
        """Make the first run of these cases on each candidate, several candidates at a time."""
        new = {
            candidate: [case for case in cases if not self._attempts[candidate, case]]
            for candidate, cases in probes.items()
        }
        self._run_each(new)

    def state(self, candidate: T, case: str) -> State | None:
        """Return the state by the runs so far, without making another."""
        attempts = self._attempts[candidate, case]
        return attempts[self.deciding_attempt(candidate, case) - 1] if attempts else None

    def deciding_attempt(self, candidate: T, case: str) -> int:
        """Return the number of the first attempt that failed, or else 1."""
        attempts = enumerate(self._attempts[candidate, case], start=1)
        return next((number for number, state in attempts if state and not is_pass(state)), 1)

    def count(self, candidate: T, case: str) -> tuple[int, int]:
        """Return how many runs failed, and how many there were."""
        runs = self._tested(candidate, case)
        return len(runs) - sum(map(is_pass, runs)), len(runs)

    def settle(
        self,
        candidates: Sequence[T],
        cases: Sequence[str],
        find: Callable[..., list[Boundary[T]]] = search,
    ) -> Settled[T]:
        """Find the boundaries and confirm them. If that overturns a pass, search again."""
        ends = candidates[0], candidates[-1]
        self.run_together(dict.fromkeys(ends, cases))
        first, last = (self.states(end, cases) for end in ends)
        differing = [c for c in cases if first[c] and last[c] and first[c] != last[c]]
        self.confirm_agreement(ends, cases)
        while True:
            found = find(candidates, *(self.states(end, cases) for end in ends), self.states, self)
            reversals = self._reversals
            settled = self._confirm(found, CONFIRMING_RUNS)
            if reversals == self._reversals:
                break
        # The ends differed at first, and later runs have made them agree.
        with_boundary = {boundary.case for boundary in found}
        unexplained = [case for case in differing if case not in with_boundary]
        at_the_ends = [Boundary(case, *ends, ()) for case in unexplained]
        return Settled(settled.confirmed, settled.doubtful + at_the_ends)

    def confirm_agreement(self, ends: Sequence[T], cases: Sequence[str]) -> None:
        """If `repeat` is above 1, double the runs of the cases on which the two ends agree.

        A failure that comes and goes is easily missed, and "nothing changed" would then be wrong.
        """
        first, last = (self.states(end, cases) for end in ends)
        if self._repeat > 1:
            for end in ends:
                self.states(end, [case for case in cases if first[case] == last[case]], rounds=2)

    def tell_apart(self, before: T, after: T, cases: Sequence[str], runs: int) -> Settled[T]:
        """Confirm, with that many runs of each, that two candidates differ in these cases."""
        self.run_together(dict.fromkeys([before, after], cases))
        for candidate in (before, after):
            self.states(candidate, cases)
        return self._confirm([Boundary(case, before, after, ()) for case in cases], runs)

    def _confirm(self, boundaries: Sequence[Boundary[T]], runs: int) -> Settled[T]:
        """Run the candidates around the boundaries in turn, until each is proved or given up.

        Taking turns means that a machine which changes over time affects both candidates alike.
        """
        while True:
            wanted: dict[T, dict[str, None]] = defaultdict(dict)
            for boundary in boundaries:
                for candidate in self._in_need_of_a_run(boundary, runs):
                    wanted[candidate][boundary.case] = None
            if not wanted:
                break
            self._run_each({candidate: list(cases) for candidate, cases in wanted.items()})
        proved = [boundary for boundary in boundaries if self._is_proved(boundary, runs)]
        return Settled(proved, [boundary for boundary in boundaries if boundary not in proved])

    def _in_need_of_a_run(self, boundary: Boundary[T], runs: int) -> list[T]:
        """Return which of the boundary's candidates to run next, or none if it is decided."""
        if not self._is_clean(boundary) or self._is_proved(boundary, runs):
            return []
        made = {c: len(self._attempts[c, boundary.case]) for c in (boundary.before, boundary.after)}
        fewest = [candidate for candidate in made if made[candidate] == min(made.values())]
        candidates = self._with_too_few_runs(boundary, runs) or fewest
        return [candidate for candidate in candidates if made[candidate] < self._budget]

    def _is_proved(self, boundary: Boundary[T], runs: int) -> bool:
        """Return whether there are enough runs and, for a flaky case, chance is ruled out."""
        if not self._is_clean(boundary) or self._with_too_few_runs(boundary, runs):
            return False
        case, before, after = boundary.case, boundary.before, boundary.after
        chance = max(self._chance(before, after, case), self._chance(after, before, case))
        return case not in self.flaky or chance <= self._most_chance

    def _is_clean(self, boundary: Boundary[T]) -> bool:
        """Return whether the two candidates differ, and neither has shown the other's failure."""
        case = boundary.case
        before, after = self.state(boundary.before, case), self.state(boundary.after, case)
        if not before or not after or before == after:
            return False
        runs_before = self._tested(boundary.before, case)
        runs_after = self._tested(boundary.after, case)
        on_both = [
            state for state in (before, after) if state in runs_before and state in runs_after
        ]
        return all(is_pass(state) for state in on_both)

    def _with_too_few_runs(self, boundary: Boundary[T], runs: int) -> list[T]:
        """Return the candidates that have not yet shown their state often enough."""
        case, candidates = boundary.case, (boundary.before, boundary.after)
        if case in self._tested_apart:
            return []
        if all(self._is_exact(candidate, case) for candidate in candidates):
            runs = FEWEST_RUNS
        short = []
        for candidate in candidates:
            state = self.state(candidate, case)
            needed = max(runs, FEWEST_RUNS * self._repeat) if is_pass(state) else runs
            if self._tested(candidate, case).count(state) < needed:
                short.append(candidate)
        return short

    def _chance(self, candidate: T, rival: T, case: str) -> float:
        """Return how likely all these failures would fall on one of two candidates that are alike.

        This is Fisher's exact test.
        """
        state, own = self.state(candidate, case), self._tested(candidate, case)
        if is_pass(state):
            return 0.0
        failures, total = own.count(state), len(own) + len(self._tested(rival, case))
        return math.comb(len(own), failures) / math.comb(total, failures)

    def _tested(self, candidate: T, case: str) -> list[State | None]:
        """Return the states of the runs in which the case could be tested."""
        return [state for state in self._attempts[candidate, case] if state]

    def _run_each(self, probes: Mapping[T, list[str]]) -> None:
        """Run the cases once more on each candidate. While one runs, the next ones are started."""
        waiting = [(candidate, cases) for candidate, cases in probes.items() if cases]
        while waiting:
            width = min(self.width(cases) for _, cases in waiting)
            if min(width, len(waiting)) > 1:
                for candidate, cases in waiting[:width]:
                    for attempt, together in self._by_attempt(candidate, cases).items():
                        self._start(candidate, together, attempt)
            self._run_again(*waiting.pop(0))

    def _by_attempt(self, candidate: T, cases: list[str]) -> dict[int, list[str]]:
        """Group the cases by the number that their next run will have."""
        by_attempt = defaultdict(list)
        for case in cases:
            by_attempt[len(self._attempts[candidate, case]) + 1].append(case)
        return by_attempt

    def _run_again(self, candidate: T, cases: list[str]) -> None:
        """Run each case once more. Cases that have had equally many runs share one call."""
        for attempt, together in self._by_attempt(candidate, cases).items():
            states = self._run(candidate, together, attempt)
            for case in together:
                before = self.state(candidate, case)
                self._attempts[candidate, case].append(states.get(case))
                if before not in (None, self.state(candidate, case)):
                    self._reversals += 1
                if len(set(self._tested(candidate, case))) > 1:
                    self.flaky.add(case)
