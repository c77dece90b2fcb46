"""Writes confirmed changes into the report as findings."""

import shlex

from . import isolation
from .index import Release
from .lab import Lab
from .model import Change, Finding, Kind
from .search import Boundary
from .stacks import Stack
from .work import Work


def add(
    lab: Lab,
    work: Work,
    boundary: Boundary[Release],
    changes: list[Change],
    stacks: isolation.Pair,
    twins: isolation.Pair,
) -> None:
    package = boundary.after.package
    before, after = (twin.without(package) for twin in twins)
    suspects = [boundary.before, *boundary.untested, boundary.after]
    for kind in dict.fromkeys(map(_kind, changes)):
        own = [change for change in changes if _kind(change) == kind]
        finding = Finding(
            package=package,
            kind=kind,
            before=str(boundary.before.version),
            after=str(boundary.after.version),
            untested=[str(release.version) for release in boundary.untested],
            cases=[change.after.case for change in own],
            changes=own,
            yanked=[str(release.version) for release in suspects if release.yanked],
            held=[pin for pin in after.main_pins.values() if pin in before.main_pins.values()],
            moved_with=isolation.changes(before, after),
            reproduce=reproduce(lab, work, stacks[kind != "fix"], own[0].after.case, package),
        )
        if not any(_same(finding, known) for known in lab.report.findings):
            lab.report.findings.append(finding)


def reproduce(lab: Lab, work: Work, stack: Stack, case: str, first: str) -> str:
    pins = [
        stack.main_pins[name]
        for name in sorted(stack.main_pins, key=lambda name: name != first)
        if not lab.supply.lends(name, stack.versions[name])
    ]
    date = ["--as-of", f"{stack.date:%Y-%m-%dT%H:%M:%SZ}"] if stack.date else []
    machine = ["--python", stack.python, "--device", work.hardware.device]
    options = [*date, *machine, *lab.options.arguments(), *work.arguments(case)]
    return shlex.join(["driftbisect", "check", *pins, *options])


def _kind(change: Change) -> Kind:
    if not change.before.failed:
        return "regression"
    return "change" if change.after.failed else "fix"


def _same(one: Finding, other: Finding) -> bool:
    fields = {"package", "kind", "before", "after", "cases"}
    return one.model_dump(include=fields) == other.model_dump(include=fields)
