"""From a difference between two ends to findings that further runs have confirmed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from . import findings, isolation
from .bench import Bench
from .index import Release
from .lab import Lab, Results
from .model import Finding
from .search import Boundary, grouped, search
from .stacks import Stack
from .text import some
from .work import Work

MOST_DOUBTS = 3


@dataclass(frozen=True, eq=False)
class Suspect:
    """A package's releases in order, and the stack on which to try each."""

    releases: list[Release]
    stack: Callable[[Release], Stack]
    # Other packages that belong in the overlay.
    beside: frozenset[str] = frozenset()

    @property
    def package(self) -> str:
        return self.releases[0].package

    @property
    def overlaid(self) -> frozenset[str]:
        """Compiled packages look for each other's libraries next door, so they stay together."""
        compiled = any(release.compiled for release in self.releases)
        return self.beside if compiled else self.beside | {self.package}


class Investigation:
    def __init__(self, lab: Lab, work: Work) -> None:
        self.lab = lab
        self.work = work
        # With the two stacks that confirmed each.
        self.found: list[tuple[Finding, isolation.Pair]] = []
        # Boundaries that could not be confirmed. They are never findings.
        self.doubts: list[str] = []
        self._benches: dict[Suspect, Bench[Release]] = {}

    def probe(self, suspect: Suspect, release: Release, cases: Sequence[str]) -> Results:
        """No results, where the release cannot be installed."""
        return self._bench(suspect).results(release, cases)

    def narrow(
        self,
        suspect: Suspect,
        cases: Sequence[str],
        find: Callable[..., list[Boundary[Release]]] = search,
    ) -> None:
        bench = self._bench(suspect)
        settled = bench.settle(suspect.releases, cases, find)
        self.doubts += map(bench.doubt, settled.doubtful[:MOST_DOUBTS])
        for group in grouped(settled.confirmed):
            self._isolate(suspect, group)

    def _isolate(self, suspect: Suspect, group: list[Boundary[Release]]) -> None:
        """A boundary must also hold on stacks that differ in the suspect alone."""
        own, cases = self._bench(suspect), [boundary.case for boundary in group]
        sides = group[0].before, group[0].after
        stacks = own.stack(sides[0]), own.stack(sides[1])
        again = self._on_twins(suspect, sides, stacks, cases)
        twins = again.stack(sides[0]), again.stack(sides[1])
        apart = again.tell_apart(*sides, cases)

        left = cases
        for side, stack, twin in zip(sides, stacks, twins, strict=True):
            differing = [case for case in left if again.state(side, case) != own.state(side, case)]
            left = [case for case in left if case not in differing]
            if differing:
                self.follow(side, twin, stack, differing)
        agreeing = [boundary for boundary in group if boundary.case in left]
        self.doubts += [again.doubt(b) for b in agreeing if b.case not in apart][:MOST_DOUBTS]
        if changes := [own.change(boundary) for boundary in agreeing if boundary.case in apart]:
            added = findings.add(self.lab, self.work, group[0], changes, stacks, twins)
            self.found += [(finding, twins) for finding in added]

    def _on_twins(
        self,
        suspect: Suspect,
        sides: tuple[Release, Release],
        stacks: isolation.Pair,
        cases: list[str],
    ) -> Bench[Release]:
        """Where no pair of twins can run, the releases need their own stacks."""
        own = self._bench(suspect)
        for twins in isolation.twins(self.lab.resolver, sides, stacks):
            if all(map(Stack.same, twins, stacks)):
                break
            by_side = dict(zip(sides, twins, strict=True))
            bench = self._bench(replace(suspect, stack=by_side.__getitem__))
            if all(_as_testable(own.results(s, cases), bench.results(s, cases)) for s in sides):
                return bench
        return own

    def follow(self, release: Release, start: Stack, end: Stack, cases: list[str]) -> None:
        """One release gave two results on two stacks. Find the package that they follow."""
        steps = isolation.steps(self.lab.resolver, self.lab.index, start, end)
        bench: Bench[isolation.Step] = Bench(
            self.lab, self.work, lambda step: f"{release}, {step}", lambda step: step.stack
        )
        ends = bench.states(steps[0], cases), bench.states(steps[-1], cases)
        explained = []
        for group in grouped(search(steps, *ends, bench.states)):
            if group[0].after.moves and not group[0].untested:
                explained += [boundary.case for boundary in group]
                self._bisect_step(release, group)
        if unexplained := [case for case in cases if case not in explained]:
            self.doubts.append(
                f"On {release}, the result of {some(unexplained)} "
                f"depends on the rest of the stack ({some(isolation.changes(start, end))}), "
                "and no single release could be blamed."
            )

    def _bisect_step(self, release: Release, group: list[Boundary[isolation.Step]]) -> None:
        stack, moves = group[0].before.stack, group[0].after.moves
        assert moves
        releases = self.lab.index.between(*moves)
        other = Suspect(releases, lambda candidate: self.lab.resolver.moved(stack, candidate))
        self.lab.report.note(
            f"A change seen next to {release} follows {other.package} "
            f"and not {release.package}, so {other.package} was bisected."
        )
        self.narrow(other, [boundary.case for boundary in group])

    def _bench(self, suspect: Suspect) -> Bench[Release]:
        made = Bench(self.lab, self.work, str, suspect.stack, suspect.overlaid)
        return self._benches.setdefault(suspect, made)


def _as_testable(seen: Results, again: Results) -> bool:
    return bool(again) and all(
        result.state and (result.cause != "import" or seen[case].cause == "import")
        for case, result in again.items()
    )
