"""Words a finding as an issue, ready to paste into the tracker of the package that it blames."""

from driftbisect.model.finding import Finding
from driftbisect.reports import markdown
from driftbisect.util.text import last_lines

# GitHub takes 65,536 characters in an issue.
MOST_BYTES = 65_000
_METHOD = (
    "Each case compares the library with plain PyTorch on the same weights and data. The error is "
    "the distance from a float64 run, relative to how far that run moved."
)
_METHOD_OF_A_MOVE = (
    "Both releases ran on the same weights and data, and their results were compared directly. The "
    "distance is relative to the larger result, and the limit is what rounding explains."
)
_METHOD_OF_A_COST = (
    "One job ran on both releases in turns, on one machine. Each ratio has its 98% interval, and "
    "leaves out imports, compilation and what imports hold."
)


def issue(finding: Finding) -> str:
    """Return the issue as Markdown. Its first heading is the title."""
    change = finding.changes[0]
    failure = change.before if finding.kind == "fix" else change.after
    release = f"{finding.name} {finding.after}"
    when = f"fixed in {release}" if finding.kind == "fix" else f"since {release}"
    if change.is_less_wrong:
        when = f"less so since {release}"
    blocks = ["# " + markdown.text(f"{finding.title[:200]}, {when}")]
    blocks += markdown.finding_blocks(finding)
    if change.cost:
        blocks.append(_METHOD_OF_A_COST)
    if change.distance and change.before.trace:
        blocks.append(_METHOD_OF_A_MOVE)
    if (
        failure.failed
        and failure.error is not None
        and not (failure.metrics.series or failure.extent)
    ):
        blocks.append(_METHOD)
    blocks.append(f"Hardware: {markdown.text(finding.hardware)}.")
    blocks.append(_folded("Both stacks", _stacks(finding)))
    if failure.log:
        blocks.append(_folded("The end of the output", markdown.fenced(last_lines(failure.log))))
    text = markdown.fitted(blocks, MOST_BYTES)
    if not finding.script_text:
        return text
    script = markdown.fenced(finding.script_text.rstrip(), "python")
    folded = _folded(
        "A stand-alone script that shows it on the CPU, for <code>uv run</code>", script
    )
    if len(f"{text}{folded}".encode()) > MOST_BYTES:
        folded = f"The attached {finding.script} shows it on the CPU, with `uv run`."
    return f"{text}\n{folded}\n"


def _stacks(finding: Finding) -> str:
    """Render both stacks as one table, with the packages that differ at the top."""
    before, after = finding.stack_before, finding.stack_after
    names = sorted(before | after, key=lambda name: (before.get(name) == after.get(name), name))
    rows = [[name, before.get(name, "absent"), after.get(name, "absent")] for name in names]
    return markdown.table([["package", finding.before, finding.after], *rows])


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
