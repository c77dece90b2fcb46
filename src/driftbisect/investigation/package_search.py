"""Finds which of the packages that differ between two stacks cause a change, and their releases."""

from dataclasses import dataclass

from driftbisect.investigation import findings
from driftbisect.investigation.axes.packages import PackageAxis
from driftbisect.investigation.axes.releases import ReleaseAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.findings import Answer, Found
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.model.release import Release
from driftbisect.model.stack import Stack, changes, is_url
from driftbisect.search.subsets import Subsets
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.partial_upgrades import Upgraded
from driftbisect.util.text import some


@dataclass(frozen=True)
class PackageSearch:
    stacks: StackBuilder
    axis: PackageAxis
    bisector: Bisector[Upgraded]
    # Receives each finding and doubt as soon as it is known.
    answer: Answer

    def explain(self, cases: list[str]) -> None:
        """Blame each of these cases, whose results differ between the two ends."""
        upgrades = self.axis.upgrades
        start, goal = (self.bisector.evidence.states(end, cases) for end in self.axis.ends)
        # A partial upgrade that fails in a third way has met an undeclared incompatibility.
        expected = {case: (start[case], goal[case]) for case in cases}
        states = self.bisector.along(self.axis, expected).evidence.states

        subsets = Subsets(upgrades.closure, states, start, goal)
        for needed, own in subsets.causes(upgrades.order(), cases):
            upgraded = upgrades.closure(needed)
            without = {name: upgrades.closure(set(needed) - {name}) for name in needed}
            as_before = {case: start[case] for case in own}
            separable = [name for name in needed if states(without[name], own) == as_before]
            for name in separable:
                self._blame_package(name, (without[name], upgraded), own, needed)
            if not separable:
                self._blame_whole_change(needed[-1], (Upgraded(), upgraded), own)

        explained = {case for finding in self.answer.findings for case in finding.cases}
        left = [case for case in cases if case not in explained]
        if left and not self.answer.doubts:
            self.answer.doubts.append(
                f"No package could be blamed for {some(left)}. Try --repeat 12."
            )

    def _blame_package(
        self, name: str, points: tuple[Upgraded, Upgraded], cases: list[str], needed: list[str]
    ) -> None:
        """Search the package's releases. `needed` are all the packages that the change takes."""
        pair, known = [self.bisector.stack(point) for point in points], len(self.answer.findings)
        if all(self._is_release(name, stack) for stack in pair):
            ends = {self.stacks.index.release(name, stack.versions[name]): stack for stack in pair}

            def stack(release: Release) -> Stack:
                return ends.get(release) or self.stacks.resolver.moved(pair[1], release)

            axis = ReleaseAxis(self.stacks.index.between(*ends), stack, self.axis.overlay)
            ReleaseSearch(self.stacks, self.answer).narrow(axis, self.bisector.along(axis), cases)
        else:
            self._blame_whole_change(name, points, cases)

        others = set(needed) - {name}
        together = [
            c for c in changes(*self.axis.upgrades.stacks) if c.split()[0].lower() in others
        ]
        for finding in self.answer.findings[known:]:
            finding.together_with = together

    def _is_release(self, name: str, stack: Stack) -> bool:
        version = stack.versions.get(name)
        return bool(
            version and not is_url(version) and not self.stacks.sources.is_from_host(name, version)
        )

    def _blame_whole_change(
        self, name: str, points: tuple[Upgraded, Upgraded], cases: list[str]
    ) -> None:
        """Confirm a change that has no releases to search, such as a new package or a commit."""
        settled = self.bisector.tell_apart(*points, cases)
        self.answer.doubts += map(self.bisector.doubt, settled.doubtful[:1])
        seen = list(map(self.bisector.change, settled.confirmed))
        pair = self.bisector.stack(points[0]), self.bisector.stack(points[1])
        for finding in findings.between(self.bisector, name, seen, pair, pair):
            self.answer.add(Found(finding, pair, self.bisector))
