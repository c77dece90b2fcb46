"""Finds the releases at which results change, and confirms that no other package is the cause."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from driftbisect.investigation import findings
from driftbisect.investigation.axes.releases import ReleaseAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.findings import Answer, Found
from driftbisect.model.release import Release
from driftbisect.model.result import Results
from driftbisect.model.stack import Pair, Stack, changes
from driftbisect.model.variant import Variant
from driftbisect.search.bisection import Boundary, grouped, search
from driftbisect.search.evidence import FEWEST_RUNS
from driftbisect.stacks import minimal_pairs
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.minimal_pairs import Step
from driftbisect.util.text import some

MOST_DOUBTS = 3


@dataclass(frozen=True)
class ReleaseSearch:
    stacks: StackBuilder
    # Receives each finding and doubt as soon as it is known.
    answer: Answer

    def narrow(
        self,
        axis: ReleaseAxis,
        bisector: Bisector[Release],
        cases: Sequence[str],
        find: Callable[..., list[Boundary[Release]]] = search,
    ) -> None:
        """Search the axis with `find`, and add a finding for each boundary that holds."""
        settled = bisector.settle(axis.releases, cases, find)
        self.answer.doubts += map(bisector.doubt, settled.doubtful[:MOST_DOUBTS])
        for group in grouped(settled.confirmed):
            self._isolate(axis, bisector, group)

    def blame_other_package(
        self, bisector: Bisector[Release], release: Release, stacks: Pair, cases: list[str]
    ) -> None:
        """One release gave different results on two stacks. Find the package that causes that."""
        steps = minimal_pairs.steps(self.stacks.resolver, self.stacks.index, *stacks)
        states = bisector.along(_StepAxis(release)).evidence.states
        explained = []
        for group in grouped(
            search(steps, states(steps[0], cases), states(steps[-1], cases), states)
        ):
            before, moves = group[0].before, group[0].after.moves
            if moves and not group[0].untested:
                own = [boundary.case for boundary in group]
                explained += own
                bisector.prober.recorder.note(
                    f"A change seen next to {release} follows {moves[0].package} "
                    f"and not {release.package}, so {moves[0].package} was bisected."
                )
                axis = self._moving_on(before.stack, moves)
                self.narrow(axis, bisector.along(axis), own)
        if unexplained := [case for case in cases if case not in explained]:
            self.answer.doubts.append(
                f"On {release}, the result of {some(unexplained)} "
                f"depends on the rest of the stack ({some(changes(*stacks))}), "
                "and no single release could be blamed."
            )

    def _moving_on(self, stack: Stack, ends: tuple[Release, Release]) -> ReleaseAxis:
        releases = self.stacks.index.between(*ends)
        return ReleaseAxis(releases, lambda release: self.stacks.resolver.moved(stack, release))

    def _isolate(
        self, axis: ReleaseAxis, found: Bisector[Release], group: list[Boundary[Release]]
    ) -> None:
        """Run a boundary again on stacks that differ in this package alone, and report it."""
        cases = [boundary.case for boundary in group]
        neighbours = group[0].before, group[0].after
        stacks = found.stack(neighbours[0]), found.stack(neighbours[1])
        isolated = self._on_minimal_pair(axis, found, neighbours, cases)
        pair = isolated.stack(neighbours[0]), isolated.stack(neighbours[1])
        # Chance has been ruled out already, so fewer runs will do.
        again = isolated.tell_apart(*neighbours, cases, FEWEST_RUNS)
        confirmed = [boundary.case for boundary in again.confirmed]

        for release in neighbours:
            state, state_again = found.evidence.state, isolated.evidence.state
            differing = [c for c in cases if state(release, c) != state_again(release, c)]
            if differing:
                cases = [case for case in cases if case not in differing]
                both = isolated.stack(release), found.stack(release)
                self.blame_other_package(found, release, both, differing)

        group = [boundary for boundary in group if boundary.case in cases]
        doubts = [isolated.doubt(boundary) for boundary in again.doubtful if boundary.case in cases]
        self.answer.doubts += doubts[:MOST_DOUBTS]
        if seen := [found.change(boundary) for boundary in group if boundary.case in confirmed]:
            for finding in findings.at_release(found, group[0], seen, stacks, pair):
                self.answer.add(Found(finding, pair, found))

    def _on_minimal_pair(
        self,
        axis: ReleaseAxis,
        found: Bisector[Release],
        neighbours: tuple[Release, Release],
        cases: list[str],
    ) -> Bisector[Release]:
        """Move to the first minimal pair that runs. If none does, stay on the original stacks."""
        stacks = found.stack(neighbours[0]), found.stack(neighbours[1])
        for pair in minimal_pairs.minimal_pairs(self.stacks.resolver, neighbours, stacks):
            if all(map(Stack.same, pair, stacks)):
                break
            by_release = dict(zip(neighbours, pair, strict=True))
            isolated = found.along(replace(axis, stack=by_release.__getitem__))
            if all(
                _runs_as_well(isolated.results(release, cases), found.results(release, cases))
                for release in neighbours
            ):
                return isolated
        return found


@dataclass(frozen=True)
class _StepAxis:
    """The steps from one stack to another, which both have this release."""

    release: Release

    def variant(self, step: Step) -> Variant:
        return Variant(step.stack)

    def label(self, step: Step) -> str:
        return f"{self.release}, {step}"


def _runs_as_well(again: Results, original: Results) -> bool:
    """Return whether every case was tested again, with no new failure to import."""
    return bool(again) and all(
        result.tested and (result.cause != "import" or original[case].cause == "import")
        for case, result in again.items()
    )
