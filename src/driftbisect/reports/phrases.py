"""Puts results and findings into words, so that every report says them in the same way."""

from collections import defaultdict
from collections.abc import Iterable

from driftbisect.model import case_id
from driftbisect.model.report import METRIC_OFF, Change, Commit, Finding, Probe, Result
from driftbisect.util.text import count

MOST_SUSPECTS, MOST_NAMED_RELEASES = 10, 5
_VERBS = {"regression": "BROKEN", "fix": "FIXED", "change": "CHANGED"}
# What the cases did before a finding of each kind.
_BEFORE = {"regression": "passed", "fix": "still failed", "change": "failed differently"}


def detail(result: Result) -> str:
    """Return the result's message, and how the result relates to its known failure."""
    if result.expected is None:
        return result.message
    signature, link = result.expected.signature, result.expected.link
    if result.known:
        return f"{result.message} ({link})"
    if result.signature == signature:
        return f"{result.message} (known to fail with an error of {result.expected.error:.2g})"
    if result.failed:
        return f"{result.message} (known to fail as '{signature}', but is now '{result.signature}')"
    return f"passes, so its entry in known_failures is out of date ({link})"


def notable(results: Iterable[Result]) -> list[Result]:
    """Return the results that a report lists: the unexpected ones, then the known failures."""
    chosen = [result for result in results if result.unexpected or result.known]
    return sorted(chosen, key=lambda result: result.known)


def is_red(probe: Probe) -> bool:
    """Return whether the probe has an unexpected result, or tested nothing."""
    return any(result.unexpected for result in probe.results) or not probe.tested


def headline(finding: Finding) -> str:
    """Name the change and its release, as in "BROKEN in deepspeed 0.14.1"."""
    suspects = [*finding.untested, finding.after]
    if len(suspects) <= MOST_NAMED_RELEASES:
        where = " or ".join(suspects)
    else:
        where = f"{suspects[0]} to {suspects[-1]}"
    # A metric that moved may have moved for the better, so it is not called broken.
    moved = any(change.after.signature == METRIC_OFF for change in finding.changes)
    verb = _VERBS["change" if moved else finding.kind]
    return f"{verb} in {finding.package} {where}"


def scope(finding: Finding) -> str:
    """Say how many cases changed, what they have in common, and what they did before."""
    labels = [case_id.labels(case) for case in finding.cases]
    shared = [label for label in labels[0] if all(label in other for other in labels)]
    cases = count(len(labels), "case")
    if len(labels) > 1 and shared:
        cases += f", all {' '.join(shared)}"
    return f"{cases}; {finding.before} {_BEFORE[finding.kind]}"


def caveats(finding: Finding) -> list[str]:
    """Return the lines below a finding: its commits, the limits of its claim, and a remedy."""
    role = "commit" if finding.commit else "suspect"
    lines = [f"{role} {commit(suspect)}" for suspect in finding.suspects[:MOST_SUSPECTS]]
    if len(finding.suspects) > 1:
        lines.append(
            f"{len(finding.suspects)} commits are suspects, since only the last could be tested"
        )
    if finding.together_with:
        lines.append(f"only together with: {', '.join(finding.together_with)}")
    if finding.untested:
        lines.append(f"could not be tested: {', '.join(finding.untested)}")
    if finding.yanked:
        lines.append(f"yanked: {', '.join(finding.yanked)}")
    if finding.moved_with:
        lines.append(f"could not be told apart from: {', '.join(finding.moved_with)}")
    if finding.constraint:
        lines.append(f"to avoid it, pin: {finding.constraint}")
    return lines


def commit(suspect: Commit) -> str:
    """Describe a commit in one line: its hash, its title and its links."""
    dropped = "(only the earlier release has it)" if suspect.dropped else None
    parts = [suspect.hash[:9], suspect.title, dropped, suspect.pull_request, suspect.link]
    return " ".join(part for part in parts if part)


def movement(change: Change) -> str:
    """Say how a case changed: by its failed runs, or else by its error, or else by its outcome."""
    before, after = change.before, change.after
    if any(runs and runs.total > 2 for runs in (change.runs_before, change.runs_after)):
        return f"failed {change.runs_before} -> {change.runs_after}"
    if before.error is not None and after.error is not None:
        return f"error {before.error:.1e} -> {after.error:.1e}"
    return f"{before.outcome} -> {after.outcome}"


def cause(change: Change) -> str:
    """Return the message of the result that failed, or of both if both did."""
    return " -> ".join(result.message for result in (change.before, change.after) if result.failed)


def measure(result: Result) -> str:
    """Give the result's error and its limit, or nothing if it has none."""
    if result.error is None or result.limit is None:
        return ""
    return f"error {result.error:.1e}, limit {result.limit:.1e}"


def skips(results: Iterable[Result]) -> list[str]:
    """Return a line for each reason for which cases were skipped."""
    reasons = defaultdict(list)
    for result in results:
        if result.outcome == "skip":
            reasons[result.message].append(result.case)
    return [
        f"{cases[0] if len(cases) == 1 else count(len(cases), 'case')} skipped: {reason}"
        for reason, cases in reasons.items()
    ]


def adapters(results: Iterable[Result]) -> str:
    """Name the adapters that were active for any of the results."""
    return ", ".join(sorted({name for result in results for name in result.adapters}))
