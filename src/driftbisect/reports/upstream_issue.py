"""Text to paste into an issue of the package's own."""

from driftbisect.model.report import Finding
from driftbisect.reports import markdown
from driftbisect.util.text import last_lines

_VERBS = {"regression": "Regression", "fix": "Fixed", "change": "Another failure"}
_METHOD = (
    "Each case compares the library with plain PyTorch on the same weights and data. The error is "
    "the distance from a float64 run, relative to how far that run moved."
)


def issue(finding: Finding) -> str:
    failure = finding.changes[0].before if finding.kind == "fix" else finding.changes[0].after
    before, after = finding.stack_before, finding.stack_after
    names = sorted(before | after, key=lambda name: (before.get(name) == after.get(name), name))
    rows = [[name, before.get(name, "absent"), after.get(name, "absent")] for name in names]
    title = f"{_VERBS[finding.kind]} in {finding.package} {finding.after}: {failure.message}"
    blocks = [
        f"# {markdown.text(title[:200])}",
        *markdown.finding_blocks(finding),
        _METHOD if failure.error is not None and not failure.series else "",
        f"Hardware: {markdown.text(finding.hardware)}.",
        _folded("Both stacks", markdown.table(["package", finding.before, finding.after], rows)),
        failure.log and _folded("The end of the output", markdown.fenced(last_lines(failure.log))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
