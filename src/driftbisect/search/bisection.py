"""Finds where results change along a row of candidates. It knows nothing of what they are."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Generic, TypeVar

T = TypeVar("T")
# Each case's state on one candidate. A case that is missing or None could not be tested there.
States = Mapping[str, str | None]


@dataclass(frozen=True)
class Boundary(Generic[T]):
    """The case's state differs on the two sides, and nothing between them can be tested."""

    case: str
    before: T
    after: T
    untested: tuple[T, ...]


def search(
    candidates: Sequence[T], first: States, last: States, probe: Callable[[T, list[str]], States]
) -> list[Boundary[T]]:
    """Given the states at both ends, narrow every difference down to neighbours.

    A state that is like neither side opens a gap on each side, so two changes are never taken for
    one. A probe carries every case that is still undecided at that candidate, and no other.
    """
    seen = {case: {0: first[case], len(candidates) - 1: last.get(case)} for case in first}

    def gaps() -> list[tuple[str, range]]:
        return [(case, gap) for case, states in seen.items() for gap in _gaps(states)]

    while stretches := [run for case, gap in gaps() for run in _untried(gap, seen[case])]:
        longest = max(stretches, key=len)
        middle = longest[len(longest) // 2]
        cases = [case for case, gap in gaps() if middle in gap and middle not in seen[case]]
        states = probe(candidates[middle], cases)
        for case in cases:
            seen[case][middle] = states.get(case)

    return _boundaries(candidates, gaps())


def survey(
    candidates: Sequence[T], first: States, last: States, probe: Callable[[T, list[str]], States]
) -> list[Boundary[T]]:
    """Try every case on every candidate, and so see also what comes and goes between the ends."""
    rows = [first, *(probe(candidate, list(first)) for candidate in candidates[1:-1]), last]
    seen = {case: dict(enumerate(row.get(case) for row in rows)) for case in first}
    return _boundaries(candidates, [(case, gap) for case in seen for gap in _gaps(seen[case])])


def grouped(boundaries: Iterable[Boundary[T]]) -> list[list[Boundary[T]]]:
    """Together, those that lie between the same two candidates."""
    groups = defaultdict(list)
    for boundary in boundaries:
        groups[boundary.before, boundary.after].append(boundary)
    return list(groups.values())


def _boundaries(candidates: Sequence[T], gaps: list[tuple[str, range]]) -> list[Boundary[T]]:
    return [
        Boundary(case, candidates[gap.start - 1], candidates[gap.stop], _pick(candidates, gap))
        for case, gap in sorted(gaps, key=lambda found: found[1].stop)
    ]


def _gaps(states: Mapping[int, str | None]) -> list[range]:
    """The positions strictly between each two known states that differ."""
    known = sorted(position for position, state in states.items() if state is not None)
    return [range(a + 1, b) for a, b in pairwise(known) if states[a] != states[b]]


def _untried(gap: range, states: Mapping[int, str | None]) -> list[list[int]]:
    return [list(run) for tried, run in groupby(gap, states.__contains__) if not tried]


def _pick(candidates: Sequence[T], positions: range) -> tuple[T, ...]:
    return tuple(candidates[position] for position in positions)
