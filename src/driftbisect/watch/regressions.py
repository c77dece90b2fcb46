"""Records findings in the watch's state, and follows each until it is fixed or accepted."""

from collections.abc import Callable, Iterator

from packaging.version import Version

from driftbisect.investigation.accepted import AcceptedChange, reason_for
from driftbisect.model.failure import same_failure
from driftbisect.model.finding import Finding
from driftbisect.model.result import Result, Results
from driftbisect.model.stack import Stack
from driftbisect.packages.index import Index
from driftbisect.watch.state import Regression, State


def record(state: State, finding: Finding, stack: Stack, device: str, results: Results) -> None:
    """Add a finding that was made while examining this stack, which gave these results.

    Only the cases that fail on the stack are followed afterwards. One that merely moved has no
    right value to return to, so it is announced once.
    """
    failing = {
        case: results[case].signature
        for case in finding.cases
        if case in results and results[case].failed
    }
    # A case that now fails in another way has not been fixed, so its earlier regression stays open.
    for regression, _ in _covering(state, stack, device):
        for case in failing.keys() & regression.failing.keys():
            regression.failing[case] = failing[case]
    if finding.kind == "fix":
        _credit_saving(state, finding, stack, device)
        return

    last_bad = str(max(Version(finding.after), stack.version(finding.name) or Version("0")))
    new = Regression(
        finding=finding.model_copy(deep=True), device=device, failing=failing, last_bad=last_bad
    )
    earlier = next((r for r in state.regressions if r.name == new.name), None)
    if earlier is None:
        state.regressions.append(new)
        return
    merged = earlier.finding
    merged.changes += [c for c in finding.changes if c.after.case not in merged.cases]
    merged.cases = [change.after.case for change in merged.changes]
    if not earlier.fixed_in:
        earlier.failing |= failing


def _credit_saving(state: State, fix: Finding, stack: Stack, device: str) -> None:
    """Close the regressions of cost that a cheaper release has undone, to within their limit."""
    saved = {cost.case: cost.ratio for cost in fix.costs}
    for regression, _ in _covering(state, stack, device):
        costs = regression.finding.costs
        is_undone = all(cost.ratio * saved.get(cost.case, 1) <= 1 + cost.limit for cost in costs)
        if costs and is_undone and regression.finding.name == fix.name:
            regression.fixed_in = regression.fixed_in or fix.after


def accept(state: State, entries: list[AcceptedChange]) -> None:
    """Mark the regressions whose cases the matrix file all accepts, and unmark the others."""
    for regression in state.regressions:
        finding = regression.finding
        reasons = {reason_for(case, [finding], entries) for case in finding.cases}
        is_accepted = reasons and None not in reasons
        regression.accepted = "; ".join(sorted(filter(None, reasons))) if is_accepted else None


def failing_on(state: State, stack: Stack, device: str) -> set[str]:
    """Return the cases that some regression expects to fail on this stack."""
    covering = _covering(state, stack, device)
    return {case for regression, _ in covering for case in regression.failing}


def explains(state: State, stack: Stack, device: str, result: Result) -> bool:
    """Return whether a recorded regression expects this very failure on this stack.

    A fixed one counts too, since a backport may come from a branch that still has it.
    """
    return any(
        same_failure(result, regression.failing.get(result.case, ""))
        for regression, _ in _covering(state, stack, device)
    )


def update(
    state: State,
    stack: Stack,
    device: str,
    results: Results,
    run_again: Callable[[list[str]], Results],
) -> list[Regression]:
    """Update the regressions with a newer stack's results, and return those that it fixes.

    A case counts as fixed only if it also passes when it is run again.
    """
    fixed = []
    for regression, version in list(_covering(state, stack, device)):
        if regression.fixed_in or not regression.failing or version <= Version(regression.last_bad):
            continue
        own = [results[case] for case in regression.failing if case in results]
        again = run_again([result.case for result in own if result.outcome == "pass"])
        passing = [case for case, result in again.items() if result.outcome == "pass"]
        if len(passing) == len(regression.failing):
            regression.fixed_in = str(version)
            fixed.append(regression)
        elif any(result.failed for result in own):
            regression.last_bad = str(version)
            regression.failing = {c: s for c, s in regression.failing.items() if c not in passing}
    return fixed


def note_yanks(state: State, index: Index) -> None:
    """Record which releases of each unfixed regression have been yanked by now."""
    for finding in (r.finding for r in state.regressions if not r.fixed_in):
        suspects = [finding.before, *finding.untested, finding.after]
        yanked = {
            str(release.version) for release in index.releases(finding.name) if release.yanked
        }
        finding.yanked = [version for version in suspects if version in yanked]


def _covering(state: State, stack: Stack, device: str) -> Iterator[tuple[Regression, Version]]:
    """Yield the regressions that the stack has, each with the stack's version of its package."""
    for regression in state.regressions:
        version = stack.version(regression.finding.name)
        if version and regression.device == device and regression.covers(version):
            yield regression, version
