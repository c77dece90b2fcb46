"""Writes the folder that --out names: every report, and the log of each result."""

import re
from pathlib import Path

from driftbisect.model.report import Report
from driftbisect.model.result import Result
from driftbisect.reports import junit, markdown, tensorboard, upstream_issue
from driftbisect.reports.html import page
from driftbisect.util.errors import UsageError
from driftbisect.util.files import require_writable
from driftbisect.util.text import last_lines

SHOWN_LINES, SHOWN_CHARACTERS = 40, 6_000
# The files that a run writes. Nothing else in the folder is ever deleted.
PATTERNS = (
    "report.json",
    "report.md",
    "report.html",
    "junit.xml",
    "tensorboard/*/*/events.out.tfevents.*",
    "upstream-issue-*.md",
    "upstream-issue-*.py",
    "logs/probe[0-9]*-*.log",
)


def prepare(out: Path) -> None:
    """Clear the last run's files at the start, so that they cannot pass for this run's."""
    for folder in (out, out / "logs"):
        require_writable(folder, f"--out {out}")
    try:
        for pattern in PATTERNS:
            for file in list(out.glob(pattern)):
                file.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to --out {out}: {error.strerror}.") from None


def add(report: Report, result: Result, out: Path) -> None:
    """Add a result to the newest probe. Its log goes to disk, and only the end stays in memory."""
    probe = report.probes[-1]
    probe.results.append(result)
    if result.log:
        label = re.sub(r"[^\w.]+", "-", f"{probe.name} {result.case}").strip("-")[:150]
        result.log_file = f"logs/probe{len(report.probes)}-{len(probe.results)}-{label}.log"
        (out / result.log_file).write_text(result.log, "utf-8")
        result.log = last_lines(result.log, SHOWN_LINES)[-SHOWN_CHARACTERS:]


def write(report: Report, out: Path) -> None:
    """Write report.json, and every view of it."""
    of_packages = [finding for finding in report.findings if finding.axis == "package"]
    for number, finding in enumerate(of_packages, start=1):
        if finding.script_text:
            finding.script = f"upstream-issue-{number}.py"
            (out / finding.script).write_text(finding.script_text, "utf-8")
        finding.issue_file = f"upstream-issue-{number}.md"
        (out / finding.issue_file).write_text(upstream_issue.issue(finding), "utf-8")
    (out / "report.json").write_text(report.model_dump_json(indent=1), "utf-8")
    (out / "report.md").write_text(markdown.render(report), "utf-8")
    junit.write(report, out / "junit.xml")
    page.write(report, out / "report.html")
    tensorboard.write(report, out / "tensorboard")
