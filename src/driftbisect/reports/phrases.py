"""The phrases that every view shares."""

from collections import defaultdict
from collections.abc import Iterable

from driftbisect.model import case_id
from driftbisect.model.report import METRIC_OFF, Change, Commit, Finding, Probe, Result
from driftbisect.util.text import count

MOST_SUSPECTS = 10
_VERBS = {"regression": "BROKEN", "fix": "FIXED", "change": "CHANGED"}


def detail(result: Result) -> str:
    if result.expected is None:
        return result.message
    signature, link = result.expected.signature, result.expected.link
    if result.known:
        return f"{result.message} ({link})"
    if result.failed:
        return f"{result.message} (known to fail as '{signature}', but is now '{result.signature}')"
    return f"passes, so its entry in known_failures is out of date ({link})"


def notable(results: Iterable[Result]) -> list[Result]:
    """What is unexpected, and then what is known."""
    listed = [result for result in results if result.unexpected or result.known]
    return sorted(listed, key=lambda result: result.known)


def is_red(probe: Probe) -> bool:
    return any(result.unexpected for result in probe.results) or not probe.tested


def headline(finding: Finding) -> str:
    suspects = [*finding.untested, finding.after]
    where = " or ".join(suspects) if len(suspects) < 6 else f"{suspects[0]} to {suspects[-1]}"
    # A metric may as well have moved for the better.
    shifted = any(change.after.signature == METRIC_OFF for change in finding.changes)
    return f"{_VERBS['change' if shifted else finding.kind]} in {finding.package} {where}"


def scope(finding: Finding) -> str:
    """How many cases, and what they have in common."""
    was = "still failed" if finding.kind == "fix" else "passed"
    was = "failed differently" if finding.kind == "change" else was
    labels = [case_id.labels(case) for case in finding.cases]
    shared = [label for label in labels[0] if all(label in other for other in labels)]
    common = f", all {' '.join(shared)}" if len(labels) > 1 and shared else ""
    return f"{count(len(labels), 'case')}{common}; {finding.before} {was}"


def caveats(finding: Finding) -> list[str]:
    lines = [
        f"{'commit' if finding.commit else 'suspect'} {commit(c)}"
        for c in finding.suspects[:MOST_SUSPECTS]
    ]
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
    dropped = "(only the earlier release has it)" if suspect.dropped else None
    parts = [suspect.hash[:9], suspect.title, dropped, suspect.pull_request, suspect.link]
    return " ".join(filter(None, parts))


def movement(change: Change) -> str:
    sides, counts = [change.before, change.after], [change.runs_before, change.runs_after]
    if any(runs and runs.total > 2 for runs in counts):
        return f"failed {counts[0]} -> {counts[1]}"
    if all(side.error is not None for side in sides):
        return "error " + " -> ".join(f"{side.error:.1e}" for side in sides)
    return " -> ".join(side.outcome for side in sides)


def cause(change: Change) -> str:
    return " -> ".join(side.message for side in (change.before, change.after) if side.failed)


def measure(result: Result) -> str:
    if result.error is None or result.limit is None:
        return ""
    return f"error {result.error:.1e}, limit {result.limit:.1e}"


def skips(results: Iterable[Result]) -> list[str]:
    reasons = defaultdict(list)
    for result in results:
        if result.outcome == "skip":
            reasons[result.message].append(result.case)
    return [
        f"{cases[0] if len(cases) == 1 else count(len(cases), 'case')} skipped: {reason}"
        for reason, cases in reasons.items()
    ]


def adapters(results: Iterable[Result]) -> str:
    return ", ".join(sorted({name for result in results for name in result.adapters}))
