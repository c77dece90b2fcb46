"""Describes confirmed changes as findings, and collects what a search has found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from driftbisect.investigation import advice
from driftbisect.investigation.bisector import Bisector
from driftbisect.model.finding import Change, Finding, by_kind
from driftbisect.model.release import Release
from driftbisect.model.stack import Pair, changes
from driftbisect.search.bisection import Boundary


@dataclass(frozen=True)
class Found:
    finding: Finding
    # The two stacks that confirmed it, and the search that did.
    pair: Pair
    bisector: Bisector[Any]


@dataclass
class Answer:
    """What has been found so far. It stays valid if the search is interrupted."""

    # It is given each finding as soon as that is confirmed.
    announce: Callable[[Finding], None] = lambda finding: None
    found: list[Found] = field(default_factory=list)
    # Explanations of the differences that could not be confirmed. These are never findings.
    doubts: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [found.finding for found in self.found]

    def add(self, found: Found) -> None:
        """Add a finding, unless another route has already led to it."""
        if _identity(found.finding) not in map(_identity, self.findings):
            self.found.append(found)
            self.announce(found.finding)


def at_release(
    bisector: Bisector[Release],
    boundary: Boundary[Release],
    seen: list[Change],
    stacks: Pair,
    confirmed_on: Pair,
) -> Iterator[Finding]:
    """Yield the findings between two neighbouring releases."""
    package = boundary.after.package
    releases = [boundary.before, *boundary.untested, boundary.after]
    for finding in between(bisector, package, seen, stacks, confirmed_on):
        finding.before, finding.after = str(releases[0].version), str(releases[-1].version)
        finding.untested = [str(release.version) for release in boundary.untested]
        finding.yanked = [str(release.version) for release in releases if release.yanked]
        below = f"{package}<{releases[1].version}"
        finding.constraint = advice.constraint(finding, below, stays_before=True)
        finding.choices = advice.choices(finding)
        yield finding


def between(
    bisector: Bisector[Any], package: str, seen: list[Change], stacks: Pair, confirmed_on: Pair
) -> Iterator[Finding]:
    """Yield one finding for each kind of change that was `seen` between the two `stacks`."""
    before, after = (stack.without(package) for stack in confirmed_on)
    versions = [stack.version_of(package) for stack in stacks]

    for own in by_kind(seen):
        finding = Finding(
            name=package,
            kind=own[0].kind,
            before=versions[0],
            after=versions[1],
            cases=[change.after.case for change in own],
            changes=own,
            held=[pin for pin in after.main_pins.values() if pin in before.main_pins.values()],
            moved_with=changes(before, after, but=package),
            stack_before={"python": confirmed_on[0].python, **confirmed_on[0].versions},
            stack_after={"python": confirmed_on[1].python, **confirmed_on[1].versions},
            hardware=bisector.prober.workload.hardware.description,
        )
        finding.choices = advice.choices(finding)
        yield finding


def _identity(finding: Finding) -> dict[str, Any]:
    return finding.model_dump(include={"name", "kind", "before", "after", "cases"})
