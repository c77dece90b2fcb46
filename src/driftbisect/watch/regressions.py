"""The life of a regression: recorded from a finding, kept up by later releases, then fixed."""

from collections.abc import Callable, Iterator

from packaging.version import Version

from driftbisect.model.report import Finding, Result, Results
from driftbisect.model.stack import Stack
from driftbisect.packages.index import Index
from driftbisect.watch.state import Regression, State


def record(state: State, finding: Finding, stack: Stack, device: str, results: Results) -> None:
    """A failure that turns into another stays with its regression, if it has one."""
    failing = {case: results[case].signature for case in finding.cases}
    for regression, _ in _covering(state, stack, device):
        for case in failing.keys() & regression.failing.keys():
            regression.failing[case] = failing[case]
    if finding.kind != "regression":
        return

    name = f"{finding.package} {finding.after}"
    for regression in state.regressions:
        if regression.name == name:
            known = regression.finding
            known.changes += [c for c in finding.changes if c.after.case not in known.cases]
            known.cases = [change.after.case for change in known.changes]
            if not regression.fixed_in:
                regression.failing |= failing
            return
    last_bad = str(max(Version(finding.after), stack.version(finding.package) or Version("0")))
    copy = finding.model_copy(deep=True)
    state.regressions.append(
        Regression(finding=copy, device=device, failing=failing, last_bad=last_bad)
    )


def explains(state: State, stack: Stack, device: str, result: Result) -> bool:
    """Also for a fixed regression: a backport may come from a branch that still has it."""
    return any(
        regression.failing.get(result.case) == result.signature
        for regression, _ in _covering(state, stack, device)
    )


def update(
    state: State, stack: Stack, device: str, results: Results, again: Callable[[list[str]], Results]
) -> list[Regression]:
    """Returns those that this stack fixes. A pass counts only if a second run repeats it."""
    fixed = []
    for regression, version in list(_covering(state, stack, device)):
        if regression.fixed_in or version <= Version(regression.last_bad):
            continue
        states = {case: results[case].state for case in regression.failing if case in results}
        passing = [case for case, found in states.items() if found == "pass"]
        passing = [case for case, result in again(passing).items() if result.state == "pass"]
        if len(passing) == len(regression.failing):
            regression.fixed_in = str(version)
            fixed.append(regression)
        elif any(found not in (None, "pass") for found in states.values()):
            regression.last_bad = str(version)
            regression.failing = {c: s for c, s in regression.failing.items() if c not in passing}
    return fixed


def note_yanks(state: State, index: Index) -> None:
    for finding in (r.finding for r in state.regressions if not r.fixed_in):
        suspects = [finding.before, *finding.untested, finding.after]
        yanked = {
            str(release.version) for release in index.releases(finding.package) if release.yanked
        }
        finding.yanked = [version for version in suspects if version in yanked]


def _covering(state: State, stack: Stack, device: str) -> Iterator[tuple[Regression, Version]]:
    for regression in state.regressions:
        version = stack.version(regression.finding.package)
        if version and regression.device == device and regression.covers(version):
            yield regression, version
