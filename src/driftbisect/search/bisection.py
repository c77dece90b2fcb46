"""Finds where results change in an ordered list of candidates, such as releases or commits.

A case's *state* on a candidate is equal for equal results. A *gap* is the positions between two
candidates whose states differ. The search probes inside the gaps until each holds only candidates
that cannot be tested, or none.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    passed: bool
    # Tells one failure from another, and one set of computed values from another.
    number: int = 0


# Each case's state on one candidate. A case that is missing or None could not be tested there.
States = Mapping[str, State | None]
# For each case, its state at each position that has been probed.
_Seen = dict[str, dict[int, State | None]]


@dataclass(frozen=True)
class Boundary(Generic[T]):
    """Two candidates on which a case's state differs, with no testable candidate between them."""

    case: str
    before: T
    after: T
    untested: tuple[T, ...]


class Parallel(Protocol[T]):
    """Runs several probes at once. The search then asks for each, and gets its states at once."""

    def width(self, cases: Sequence[str]) -> int:
        """Return how many probes of these cases can run side by side."""

    def run_together(self, probes: Mapping[T, Sequence[str]]) -> None:
        """Run these cases on each of these candidates."""


def search(
    candidates: Sequence[T],
    first: States,
    last: States,
    probe: Callable[[T, list[str]], States],
    parallel: Parallel[T] | None = None,
) -> list[Boundary[T]]:
    """Bisect each case whose states on the `first` and the `last` candidate differ.

    If a state matches neither end of its gap, both halves are searched, so two changes are never
    taken for one. Each probe runs all the cases that have a gap at its candidate, and no others.
    """
    seen: _Seen = {case: {0: first[case], len(candidates) - 1: last.get(case)} for case in first}
    while stretches := _unprobed_stretches(seen):
        gaps = _gaps(seen)
        width = parallel.width([case for case, gap in gaps if gap]) if parallel else 1
        probes = {
            position: [case for case, gap in gaps if position in gap and position not in seen[case]]
            for position in _cuts(stretches, width)
        }
        if parallel:
            parallel.run_together({candidates[place]: cases for place, cases in probes.items()})
        for position, cases in probes.items():
            states = probe(candidates[position], cases)
            for case in cases:
                seen[case][position] = states.get(case)
    return _boundaries(candidates, seen)


def survey(
    candidates: Sequence[T],
    first: States,
    last: States,
    probe: Callable[[T, list[str]], States],
    parallel: Parallel[T] | None = None,
) -> list[Boundary[T]]:
    """Like `search`, but run every case on every candidate.

    This also finds a bug that is introduced and fixed again between the two ends.
    """
    if parallel:
        parallel.run_together({candidate: list(first) for candidate in candidates[1:-1]})
    between = [probe(candidate, list(first)) for candidate in candidates[1:-1]]
    seen: _Seen = {case: {} for case in first}
    for position, states in enumerate([first, *between, last]):
        for case in seen:
            seen[case][position] = states.get(case)
    return _boundaries(candidates, seen)


def grouped(boundaries: Iterable[Boundary[T]]) -> list[list[Boundary[T]]]:
    """Group the boundaries that lie between the same two candidates."""
    groups = defaultdict(list)
    for boundary in boundaries:
        groups[boundary.before, boundary.after].append(boundary)
    return list(groups.values())


def _gaps(seen: _Seen) -> list[tuple[str, range]]:
    """List each case's gaps: the positions strictly between two tested ones that differ."""
    gaps = []
    for case, states in seen.items():
        tested = sorted(position for position, state in states.items() if state is not None)
        for left, right in pairwise(tested):
            if states[left] != states[right]:
                gaps.append((case, range(left + 1, right)))
    return gaps


def _unprobed_stretches(seen: _Seen) -> list[list[int]]:
    """Split each gap at the positions that have turned out to be untestable."""
    stretches: list[list[int]] = []
    for case, gap in _gaps(seen):
        stretches.append([])
        for position in gap:
            if position in seen[case]:
                stretches.append([])
            else:
                stretches[-1].append(position)
    return [stretch for stretch in stretches if stretch]


def _cuts(stretches: list[list[int]], count: int) -> list[int]:
    """Choose up to `count` positions, which cut the stretches into the shortest possible pieces."""
    cuts = dict.fromkeys(map(tuple, stretches), 0)
    for _ in range(count):
        if cuttable := [stretch for stretch in cuts if cuts[stretch] < len(stretch)]:
            cuts[max(cuttable, key=lambda stretch: len(stretch) / (cuts[stretch] + 1))] += 1
    positions = {
        stretch[len(stretch) * number // (made + 1)]
        for stretch, made in cuts.items()
        for number in range(1, made + 1)
    }
    return sorted(positions)


def _boundaries(candidates: Sequence[T], seen: _Seen) -> list[Boundary[T]]:
    """Turn the remaining gaps into boundaries, in the order of the candidates."""
    boundaries = []
    for case, gap in sorted(_gaps(seen), key=lambda pair: pair[1].stop):
        before, after = candidates[gap.start - 1], candidates[gap.stop]
        untested = tuple(candidates[position] for position in gap)
        boundaries.append(Boundary(case, before, after, untested))
    return boundaries
