"""The `blame` command: from two stacks to the packages that matter, and on to their releases."""

import re

from .. import commits, findings, forecast, isolation, mixes, sides
from ..bench import Bench
from ..calibration import calibrate
from ..errors import UsageError
from ..index import Release
from ..investigation import Investigation, Suspect
from ..lab import Lab, Results
from ..limits import note_limits, require_comparable
from ..mixes import Mixes, Moved
from ..search import Boundary
from ..stacks import Stack, is_url
from ..subsets import Subsets
from ..text import count, some
from ..work import Work, requirements

# They look for each other's libraries next door, so they stay together in the base.
_TORCH_AND_CUDA = re.compile(r"torch$|triton|nvidia-|cuda-")
_ADVICE = (
    "The cause may lie in Python, the driver, the code or the data, or in a case that was not run."
)


def blame(lab: Lab, work: Work, names: tuple[str, str], ends: tuple[sides.Side, sides.Side]) -> int:
    cases = list(work.needs)
    lab.report.title = " -> ".join(names)
    stacks = sides.stacks(lab, ends, requirements(work, cases))
    changed = mixes.changed(stacks)
    if not changed:
        raise UsageError(
            f"{names[0]} and {names[1]} give the same stack, so nothing can be blamed."
        )
    lab.report.setting = (
        f"{count(len(changed), 'package')} changed   Python {stacks[0].python}, {work.hardware}"
    )
    if lab.options.dry_run:
        return forecast.of_blame(lab, dict(zip(names, stacks, strict=True)), sorted(changed))

    blamer = _Blamer(lab, work, names, stacks)
    calibrate(lab, work, names[0], blamer.bench.stack(Moved()), blamer.overlaid)
    require_comparable(lab.report, blamer.at_the_ends(cases))
    blamer.explain(cases)
    if not blamer.investigation.doubts:
        note_limits(lab.report, blamer.at_the_ends(cases), _ADVICE)
    blamed = {finding.package for finding in lab.report.findings}
    return commits.conclude(blamer.investigation, blamed.pop() if len(blamed) == 1 else None)


class _Blamer:
    def __init__(
        self, lab: Lab, work: Work, names: tuple[str, str], stacks: isolation.Pair
    ) -> None:
        self.lab, self.work = lab, work
        self.investigation = Investigation(lab, work)
        self.overlaid = frozenset(n for n in mixes.changed(stacks) if not _TORCH_AND_CUDA.match(n))
        installed = [lab.environments.get(stack, self.overlaid).packages() for stack in stacks]
        self.mixes = Mixes(stacks, installed)
        self.ends = dict(zip([Moved(), self.mixes.changed], names, strict=True))
        self.bench = Bench(lab, work, self._name, self.mixes.stack, self.overlaid)

    def at_the_ends(self, cases: list[str]) -> dict[str, Results]:
        return {name: self.bench.results(end, cases) for end, name in self.ends.items()}

    def explain(self, cases: list[str]) -> None:
        self.bench.doubt_agreement(list(self.ends), cases)
        start, goal = (self.bench.states(end, cases) for end in self.ends)
        differing = [c for c in cases if start[c] and goal[c] and start[c] != goal[c]]
        worse = [case for case in differing if goal[case] != "pass"]
        if worse and (better := [case for case in differing if case not in worse]):
            self.lab.report.note(f"Better on the bad stack, and not searched for: {some(better)}")

        # A mix that fails in a third way has met an incompatibility that no package declares.
        known = {case: (start[case], goal[case]) for case in differing}
        mixed = Bench(self.lab, self.work, self._name, self.mixes.stack, self.overlaid, known)
        subsets = Subsets(self.mixes.closure, mixed.states, start, goal)
        for needed, own in subsets.causes(self.mixes.order(), worse or differing):
            moved = self.mixes.closure(needed)
            without = {n: self.mixes.closure(set(needed) - {n}) for n in needed}
            apart = [
                n for n in needed if mixed.states(without[n], own) == {c: start[c] for c in own}
            ]
            for name in apart:
                self._one_package(name, (without[name], moved), own, needed)
            if not apart:
                self._as_it_stands(needed[-1], (Moved(), moved), own)

        explained = {case for finding in self.lab.report.findings for case in finding.cases}
        left = [case for case in worse or differing if case not in explained]
        if left and not self.investigation.doubts:
            self.investigation.doubts.append(
                f"No package could be blamed for {some(left)}. Try --repeat 12."
            )

    def _one_package(
        self, name: str, pair: tuple[Moved, Moved], cases: list[str], needed: list[str]
    ) -> None:
        stacks, known = [self.bench.stack(moved) for moved in pair], len(self.lab.report.findings)
        versions = [stack.versions.get(name) for stack in stacks]
        if all(v and not is_url(v) and not self.lab.supply.lends(name, v) for v in versions):
            ends = {self.lab.index.release(name, s.versions[name]): s for s in stacks}

            def stack(release: Release) -> Stack:
                return ends.get(release) or self.lab.resolver.moved(stacks[1], release)

            suspect = Suspect(self.lab.index.between(*ends), stack, self.overlaid)
            self.investigation.narrow(suspect, cases)
        else:
            self._as_it_stands(name, pair, cases)
        changes = isolation.changes(*self.mixes.stacks)
        for finding in self.lab.report.findings[known:]:
            finding.together_with = [c for c in changes if c.split()[0] in set(needed) - {name}]

    def _as_it_stands(self, name: str, pair: tuple[Moved, Moved], cases: list[str]) -> None:
        """For a change with no releases to search, such as a new package or a git commit."""
        apart = self.bench.tell_apart(*pair, cases)
        stacks = self.bench.stack(pair[0]), self.bench.stack(pair[1])
        boundaries = [Boundary(case, *pair, ()) for case in cases]
        unproven = [boundary for boundary in boundaries if boundary.case not in apart]
        self.investigation.doubts += map(self.bench.doubt, unproven[:1])
        changes = [self.bench.change(boundary) for boundary in boundaries if boundary.case in apart]
        self.lab.report.findings += findings.between(
            self.lab, self.work, name, changes, stacks, stacks
        )

    def _name(self, moved: Moved) -> str:
        listed = [name for name in reversed(self.mixes.order()) if name in moved]
        return self.ends.get(moved) or f"{self.ends[Moved()]} with the other {some(listed, 2)}"
