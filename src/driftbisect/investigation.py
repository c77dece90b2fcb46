"""From a difference between two ends to findings that a second run has confirmed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from . import findings, isolation
from .index import Release
from .lab import Lab, Results
from .model import Change
from .search import Boundary, States, search
from .stacks import Stack
from .text import some
from .work import Work

T = TypeVar("T")


@dataclass(frozen=True)
class Suspect:
    """A package's releases in order, and the stack on which to try each."""

    releases: list[Release]
    stack: Callable[[Release], Stack]

    @property
    def package(self) -> str:
        return self.releases[0].package

    @property
    def overlaid(self) -> str | None:
        """Compiled packages look for each other's libraries next door, so they stay together."""
        return None if any(release.compiled for release in self.releases) else self.package


class Investigation:
    def __init__(self, lab: Lab, work: Work) -> None:
        self.lab = lab
        self.work = work
        # Boundaries that could not be confirmed. They are never findings.
        self.doubts: list[str] = []

    def probe(self, suspect: Suspect, release: Release, cases: Sequence[str]) -> Results:
        """No results, where the release cannot be installed."""
        with self.lab.stepping_around(f"{release.package} {release.version}"):
            return self._run(suspect, suspect.stack(release), cases)
        return {}

    def narrow(self, suspect: Suspect, first: Results, last: Results) -> None:
        def probe(release: Release, cases: list[str]) -> States:
            return _states(self.probe(suspect, release, cases))

        for group in _grouped(search(suspect.releases, _states(first), _states(last), probe)):
            self._confirm(suspect, group)

    def _confirm(self, suspect: Suspect, group: list[Boundary[Release]]) -> None:
        """Run both sides afresh, on stacks that differ in the suspect alone."""
        sides, cases = (group[0].before, group[0].after), [boundary.case for boundary in group]
        stacks = suspect.stack(sides[0]), suspect.stack(sides[1])
        seen = [self._run(suspect, stack, cases) for stack in stacks]
        twins, again = self._run_twins(suspect, sides, stacks, seen)

        repeated = [_agreeing(*runs) for runs in zip(seen, again, strict=True)]
        if confirmed := [case for case in cases if all(case in side for side in repeated)]:
            changes = [Change(before=seen[0][case], after=seen[1][case]) for case in confirmed]
            findings.add(self.lab, self.work, group[0], changes, stacks, twins)

        left = [case for case in cases if case not in confirmed]
        for side, stack, twin, agreeing in zip(sides, stacks, twins, repeated, strict=True):
            differing = [case for case in left if case not in agreeing]
            left = [case for case in left if case in agreeing]
            if differing and twin.same(stack):
                self.doubts.append(
                    f"Two runs of {side.package} {side.version} disagree on {some(differing)}, so "
                    "no release is blamed. Make the test repeatable, then add --rerun."
                )
            elif differing:
                self.follow(side, twin, stack, differing)

    def _run_twins(
        self,
        suspect: Suspect,
        sides: tuple[Release, Release],
        stacks: tuple[Stack, Stack],
        seen: list[Results],
    ) -> tuple[tuple[Stack, Stack], list[Results]]:
        """Where no pair of twins can run, the releases need their own stacks."""
        cases = list(seen[0])
        for twins in isolation.twins(self.lab.resolver, sides, stacks):
            with self.lab.stepping_around(f"{suspect.package} on its neighbour's stack"):
                again = [self._run(suspect, twin, cases, attempt=2) for twin in twins]
                if all(map(_as_testable, seen, again)):
                    return twins, again
        return stacks, [self._run(suspect, stack, cases, attempt=2) for stack in stacks]

    def follow(self, release: Release, start: Stack, end: Stack, cases: list[str]) -> None:
        """One release gave two results on two stacks. Find the package that they follow."""
        steps = isolation.steps(self.lab.resolver, self.lab.index, start, end)

        def probe(step: isolation.Step, cases: list[str]) -> States:
            name = f"{release.package} {release.version}, {step}"
            with self.lab.stepping_around(name):
                return _states(self.lab.probe(name, step.stack, self.work, cases))
            return {}

        groups = _grouped(search(steps, probe(steps[0], cases), probe(steps[-1], cases), probe))
        explained = []
        for group in groups:
            if group[0].after.moves and not group[0].untested:
                explained += [boundary.case for boundary in group]
                self._bisect_step(release, group)
        if unexplained := [case for case in cases if case not in explained]:
            self.doubts.append(
                f"On {release.package} {release.version}, the result of {some(unexplained)} "
                f"depends on the rest of the stack ({some(isolation.changes(start, end))}), "
                "and no single release could be blamed."
            )

    def _bisect_step(self, release: Release, group: list[Boundary[isolation.Step]]) -> None:
        stack, moves = group[0].before.stack, group[0].after.moves
        assert moves
        releases = self.lab.index.between(*moves)
        other = Suspect(releases, lambda candidate: self.lab.resolver.moved(stack, candidate))
        self.lab.report.note(
            f"A change seen next to {release.package} {release.version} follows {other.package} "
            f"and not {release.package}, so {other.package} was bisected."
        )
        cases = [boundary.case for boundary in group]
        self.narrow(other, *(self.probe(other, end, cases) for end in (releases[0], releases[-1])))

    def _run(
        self, suspect: Suspect, stack: Stack, cases: Sequence[str], attempt: int = 1
    ) -> Results:
        name = f"{suspect.package} {stack.versions[suspect.package]}"
        return self.lab.probe(name, stack, self.work, cases, attempt, suspect.overlaid)


def _states(results: Results) -> States:
    return {case: result.state for case, result in results.items()}


def _agreeing(one: Results, other: Results) -> set[str]:
    return {case for case in one if one[case].state == other[case].state}


def _as_testable(seen: Results, again: Results) -> bool:
    return all(
        result.state and (result.cause != "import" or seen[case].cause == "import")
        for case, result in again.items()
    )


def _grouped(boundaries: Iterable[Boundary[T]]) -> list[list[Boundary[T]]]:
    groups = defaultdict(list)
    for boundary in boundaries:
        groups[id(boundary.before), id(boundary.after)].append(boundary)
    return list(groups.values())
