"""Puts results and findings into words, so that every report says them in the same way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from driftbisect.model import case_id
from driftbisect.model.failure import same_failure
from driftbisect.model.finding import Change, Commit, Finding
from driftbisect.model.report import Advisory, Difference, Probe
from driftbisect.model.result import UNLIKE_THE_BASELINE, Result, Violation
from driftbisect.reports import costs
from driftbisect.util.text import count, some

MOST_SUSPECTS, MOST_NAMED_RELEASES, MOST_NAMED_BUGS, MOST_FUNCTIONS = 10, 5, 6, 5
_VERBS = {"regression": "BROKEN", "fix": "FIXED", "change": "CHANGED"}
# In the order in which reports list them.
DIFFERENCES = {
    "worse": "got worse",
    "moved": "moved",
    "slower": "got slower",
    "larger": "got larger",
    "better": "got better",
}


def detail(result: Result) -> str:
    """Return the result's message, and how the result relates to its known failure."""
    if result.expected is None:
        return result.message
    signature, link = result.expected.signature, result.expected.link
    if result.known:
        return f"{result.message} ({link})"
    if same_failure(result, signature):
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
    """Name the change and what it follows, as in "BROKEN in deepspeed 0.14.1"."""
    # A metric that moved may have moved for the better, so it is not called broken.
    verb = _VERBS[finding.kind if finding.has_a_right_side else "change"]
    if any(change.is_less_wrong for change in finding.changes):
        verb = "BETTER"
    verb = " and ".join(dict.fromkeys(cost.word for cost in finding.costs)) or verb
    if finding.axis == "package":
        return f"{verb} in {release(finding)}"
    if finding.axis == "commit":
        others = " or an untested one" if finding.untested else ""
        return f"{verb} by commit {finding.name[:9]}{others}"
    return f"{verb} by the {finding.axis} {finding.name}"


def release(finding: Finding) -> str:
    """Name the package and the release that is blamed, or all those that may be."""
    suspects = [*finding.untested, finding.after]
    if len(suspects) <= MOST_NAMED_RELEASES:
        return f"{finding.name} {' or '.join(suspects)}"
    return f"{finding.name} {suspects[0]} to {suspects[-1]}"


def scope(finding: Finding) -> str:
    """Say how many cases changed, what they have in common, and what they did before."""
    if finding.axis != "package":
        return finding.detail
    if finding.costs:
        return f"against {finding.before}"
    labels = [case_id.labels(case) for case in finding.cases]
    shared = [label for label in labels[0] if all(label in other for other in labels)]
    cases = count(len(labels), "case")
    if len(labels) > 1 and shared:
        cases += f", all with {' '.join(shared)}"
    return f"{cases}; {finding.before} {_earlier_result(finding)}"


def _earlier_result(finding: Finding) -> str:
    if broken := finding.changes[0].before.violations:
        return f"broke the rule '{broken[0].rule}'"
    if finding.changes[0].before.extent:
        return "computed other values" if finding.kind != "regression" else "broke no rule"
    if finding.kind != "change":
        return "passed" if finding.kind == "regression" else "still failed"
    if all(change.before.signature in UNLIKE_THE_BASELINE for change in finding.changes):
        return "was already off from the baseline"
    if all(change.before.failed for change in finding.changes):
        return "failed differently"
    return "computed other values"


def about(bug: Advisory) -> list[str]:
    """Return the lines below a known bug's summary."""
    lines = [f"in {bug.package} {bug.releases}"]
    if bug.cases:
        lines.append(f"explains {some(bug.cases, 2)}")
    if bug.workaround:
        lines.append(f"way around it: {bug.workaround}")
    return [*lines, *bug.links[:1]]


def by_kind(differences: Sequence[Difference], comparison: str) -> dict[str, list[Difference]]:
    """Group one comparison's differences under their headings, the worst first."""
    groups = {
        verb.capitalize(): [d for d in differences if (d.kind, d.comparison) == (kind, comparison)]
        for kind, verb in DIFFERENCES.items()
    }
    return {heading: group for heading, group in groups.items() if group}


def difference(found: Difference) -> str:
    """Say how the case differs, and why that is accepted if it is."""
    if found.change.distance:
        text = movement(found.change)
    elif not found.change.after.tested:
        text = f"ran before, and is skipped now: {found.change.after.message}"
    elif not found.change.before.tested:
        text = f"was skipped before, and fails now: {found.change.after.message}"
    else:
        text = movement(found.change)
    return f"{text} (accepted: {found.accepted})" if found.accepted else text


def caveats(finding: Finding) -> list[str]:
    """Return the lines below a finding: its commits, the limits of its claim, and a remedy."""
    role = "commit" if finding.commit else "suspect"
    lines = [f"{role} {commit(suspect)}" for suspect in finding.suspects[:MOST_SUSPECTS]]
    if len(finding.suspects) > 1:
        lines.append(
            f"{len(finding.suspects)} commits are suspects, since only the last could be tested"
        )
    if finding.detail and finding.axis == "package":
        lines.append(finding.detail)
    if finding.together_with:
        lines.append(f"only together with: {', '.join(finding.together_with)}")
    if finding.untested and finding.axis == "commit":
        hashes = [untested[:9] for untested in finding.untested]
        lines.append(f"could not be tested: {some(hashes, MOST_SUSPECTS)}")
    elif finding.untested:
        lines.append(f"could not be tested: {', '.join(finding.untested)}")
    if finding.yanked:
        lines.append(f"yanked: {', '.join(finding.yanked)}")
    if finding.moved_with:
        lines.append(f"could not be told apart from: {', '.join(finding.moved_with)}")
    if finding.constraint:
        lines.append(f"to avoid it, pin: {finding.constraint}")
    of_cost = [line for cost in finding.costs for line in costs.details(cost)]
    return [*lines, *_choices(finding), *(of_cost or _changed_code(finding))]


def _choices(finding: Finding) -> Iterator[str]:
    if finding.choices:
        why = (
            "both releases have a fault"
            if finding.has_a_right_side
            else "nothing says which is right"
        )
        yield f"{why}, so no pin is advised. The two choices:"
    for choice in finding.choices:
        bugs = some(list(choice.known_bugs), MOST_NAMED_BUGS)
        known = f"known bugs that the other lacks: {bugs}" if bugs else "no known bug of its own"
        yield f"  {finding.name} {choice.version}, with {known}"


def _changed_code(finding: Finding) -> Iterator[str]:
    if finding.changed_code:
        yield "changed code that ran, the likeliest cause first:"
    for code in finding.changed_code[:MOST_FUNCTIONS]:
        yield f"  {code.function} in {code.file}"


def violation(found: Violation) -> str:
    return f"{found.stack} breaks the rule '{found.rule}' at step {found.step}: {found.message}"


def commit(suspect: Commit) -> str:
    """Describe a commit in one line: its hash, its title and its links."""
    dropped = "(only the earlier release has it)" if suspect.dropped else None
    parts = [suspect.hash[:9], suspect.title, dropped, suspect.pull_request, suspect.link]
    return " ".join(part for part in parts if part)


def movement(change: Change) -> str:
    """Say how a case changed: by its error, its distance, its failed runs or its outcome."""
    before, after, runs = change.before, change.after, (change.runs_before, change.runs_after)
    if change.cost:
        return costs.ratio(change.cost)
    failed_runs = f"failed {change.runs_before} -> {change.runs_after}"
    if any(counted and 0 < counted.failed < counted.total for counted in runs):
        return failed_runs
    if change.distance and after.extent:
        size, limit = change.distance.size, change.distance.limit
        return "differs" if size is None else f"moved by {size:.1e}, limit {limit:.1e}"
    if (before.failed or after.failed) and before.error is not None and after.error is not None:
        errors = f"{before.error:.1e}", f"{after.error:.1e}"
        # Two runs can be equally far from the reference, and still far from each other.
        if errors[0] != errors[1] or not change.distance:
            return f"error {errors[0]} -> {errors[1]}"
    if change.distance and change.distance.size is not None:
        return f"moved by {change.distance.size:.1e}, limit {change.distance.limit:.1e}"
    if change.distance:
        return change.distance.message
    if before.failed != after.failed and any(counted and counted.total > 2 for counted in runs):
        return failed_runs
    return f"{before.outcome} -> {after.outcome}"


def cause(change: Change) -> str:
    """Say what moved or, if the verdict changed, what failed."""
    if change.distance and (change.after.extent or change.before.failed == change.after.failed):
        return change.distance.message
    failures = [result for result in (change.before, change.after) if result.failed]
    if len(failures) == 2 and change.before.message == change.after.message:
        return " -> ".join(result.signature for result in failures)
    return " -> ".join(result.message for result in failures)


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
    return ", ".join(sorted({name for result in results for name in result.check.adapters}))
