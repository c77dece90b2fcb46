"""Writes confirmed changes into the report as findings."""

from collections.abc import Iterator

from . import isolation, reproduce
from .index import Release
from .lab import Lab
from .model import Change, Finding, Kind
from .search import Boundary
from .stacks import is_url
from .work import Work


def add(
    lab: Lab,
    work: Work,
    boundary: Boundary[Release],
    changes: list[Change],
    stacks: isolation.Pair,
    twins: isolation.Pair,
) -> list[Finding]:
    """Returns those that are new."""
    package, added = boundary.after.package, []
    releases = [boundary.before, *boundary.untested, boundary.after]
    for finding in between(lab, work, package, changes, stacks, twins):
        finding.before, finding.after = str(releases[0].version), str(releases[-1].version)
        finding.untested = [str(release.version) for release in boundary.untested]
        finding.yanked = [str(release.version) for release in releases if release.yanked]
        if finding.kind == "regression":
            finding.constraint = f"{package}<{releases[1].version}"
        if not any(_same(finding, known) for known in lab.report.findings):
            added.append(finding)
    lab.report.findings += added
    return added


def between(
    lab: Lab,
    work: Work,
    package: str,
    changes: list[Change],
    stacks: isolation.Pair,
    twins: isolation.Pair,
) -> Iterator[Finding]:
    """One finding for each kind of change."""
    before, after = (twin.without(package) for twin in twins)
    versions = [stack.versions.get(package, "") for stack in stacks]
    # One stack has nothing to compare its metrics with.
    ends = versions if lab.baseline and all(v and not is_url(v) for v in versions) else []
    for kind in dict.fromkeys(map(_kind, changes)):
        own = [change for change in changes if _kind(change) == kind]
        yield Finding(
            package=package,
            kind=kind,
            before=stacks[0].versions.get(package, isolation.ABSENT),
            after=stacks[1].versions.get(package, isolation.ABSENT),
            cases=[change.after.case for change in own],
            changes=own,
            held=[pin for pin in after.main_pins.values() if pin in before.main_pins.values()],
            moved_with=isolation.changes(before, after),
            reproduce=reproduce.command(
                lab.options,
                lab.supply,
                work,
                stacks[kind != "fix"],
                own[0].after.case,
                package,
                ends,
            ),
            stack_before={"python": twins[0].python, **twins[0].versions},
            stack_after={"python": twins[1].python, **twins[1].versions},
            hardware=work.hardware.description,
        )


def _kind(change: Change) -> Kind:
    if not change.before.failed:
        return "regression"
    return "change" if change.after.failed else "fix"


def _same(one: Finding, other: Finding) -> bool:
    fields = {"package", "kind", "before", "after", "cases"}
    return one.model_dump(include=fields) == other.model_dump(include=fields)
