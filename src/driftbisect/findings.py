"""Writes confirmed changes into the report as findings."""

import shlex
from collections.abc import Iterator

from . import isolation
from .index import Release
from .lab import Lab
from .model import Change, Finding, Kind
from .search import Boundary
from .stacks import name_of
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
            reproduce=_reproduce(lab, work, stacks, kind, own[0].after.case, package),
            stack_before={"python": twins[0].python, **twins[0].versions},
            stack_after={"python": twins[1].python, **twins[1].versions},
            hardware=work.hardware.description,
        )


def _reproduce(
    lab: Lab, work: Work, stacks: isolation.Pair, kind: Kind, case: str, package: str
) -> str:
    """A date or --from stands for the lesser packages. A stack with neither is spelt out."""
    stack, versions = stacks[kind != "fix"], [s.versions.get(package, "://") for s in stacks]
    own = bool(lab.options.origin and not lab.options.compared)
    names = stack.main_pins if stack.date or own else {n: stack.pin(n) for n in stack.versions}
    pins = [
        names[name]
        for name in sorted(names, key=lambda name: name != package)
        if not lab.supply.lends(name, stack.versions[name])
    ]
    overruled = [] if own else [stack.pin(name_of(pin)) for pin in stack.recipe.overrides]
    if lab.baseline and not any("://" in version for version in versions):
        # One stack has nothing to compare its metrics with.
        others = [w for pin in pins if name_of(pin) != package for w in ("--with", pin)]
        question = ["bisect", package, *versions, *others]
        overruled = [pin for pin in overruled if name_of(pin) != package]
    else:
        date = ["--as-of", f"{stack.date:%Y-%m-%dT%H:%M:%SZ}"] if stack.date else []
        question = ["check", *pins, *date]
    question += [word for pin in overruled for word in ("--override", pin)]
    machine = ["--python", stack.python, "--device", work.hardware.device]
    options = [*machine, *lab.options.arguments(), *work.arguments(case)]
    return shlex.join(["driftbisect", *question, *options])


def _kind(change: Change) -> Kind:
    if not change.before.failed:
        return "regression"
    return "change" if change.after.failed else "fix"


def _same(one: Finding, other: Finding) -> bool:
    fields = {"package", "kind", "before", "after", "cases"}
    return one.model_dump(include=fields) == other.model_dump(include=fields)
