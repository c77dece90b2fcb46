"""Adds to confirmed findings what takes further work: a command, their code, and a script."""

from driftbisect.investigation.findings import Answer, Found
from driftbisect.investigation.naming_code import name_code
from driftbisect.model.result import UNLIKE_THE_BASELINE
from driftbisect.model.stack import Pair, is_project, is_url
from driftbisect.probes.scripts import add_script


def add_extras(answer: Answer) -> None:
    for found in answer.found:
        describe(found)
    for found in answer.found:
        add_script(found.bisector.prober, found.finding, found.pair)


def describe(found: Found) -> None:
    """Give the finding the command that shows it again, and the functions behind it."""
    if found.finding.axis == "package":
        found.finding.reproduce = _reproduce(found)
    name_code(found)


def _reproduce(found: Found) -> str:
    """Return a `check` of the failing stack, unless it takes two stacks to show the change."""
    package, change, stacks = found.finding.name, found.finding.changes[0], found.pair
    prober, baseline, case = found.bisector.prober, found.bisector.baseline, change.after.case
    failing = stacks[0] if change.kind == "fix" else stacks[1]
    if change.kind == "fix" and change.before.signature in UNLIKE_THE_BASELINE:
        # From the failing stack on, that would be the baseline, and the fix would be blamed.
        pair = baseline.stack, failing
    elif baseline.command or change.distance or any(map(is_project, failing.versions.values())):
        pair = stacks
    elif prober.workload.cases[case].loads_saved_files and not failing.same(baseline.stack):
        pair = baseline.stack, failing
    else:
        return prober.reproducer.check_of_finding(failing, case, package)
    if _hold_two_releases(pair, package):
        return prober.reproducer.bisect(pair, case, package)
    return prober.reproducer.compare(pair, case)


def _hold_two_releases(stacks: Pair, package: str) -> bool:
    versions = {stack.versions.get(package) for stack in stacks}
    return len(versions) == 2 and all(version and not is_url(version) for version in versions)
