"""Writes the folder that --out names: every report, and the log of each result.

The folder may hold the user's files too. Where one has the name of ours, ours gets a number.
"""

import os
import re
import tarfile
import tempfile
from pathlib import Path

from pydantic import ValidationError

from driftbisect.model.report import Report
from driftbisect.model.result import Result
from driftbisect.reports import junit, markdown, tensorboard, upstream_issue
from driftbisect.reports.html import page
from driftbisect.util import own_files
from driftbisect.util.errors import UsageError
from driftbisect.util.files import require_writable
from driftbisect.util.text import last_lines

SHOWN_LINES, SHOWN_CHARACTERS = 40, 6_000
REPORTS = ("report.json", "report.md", "report.html", "junit.xml")
ARCHIVE = "earlier-run.tar"


def prepare(out: Path) -> None:
    """Clear the last run's files at the start, so that they cannot pass for this run's."""
    require_writable(out, f"--out {out}")
    if (out / "logs").is_dir():
        require_writable(out / "logs", f"--out {out}")
    try:
        own_files.remove(out)
        _archive_unlisted_run(out)
    except OSError as error:
        raise UsageError(f"Cannot write to --out {out}: {error.strerror}.") from None
    if os.path.lexists(out / "report.json"):
        # Programs look for the answer under this name, so it cannot take another.
        raise UsageError(
            f"{out / 'report.json'} was not written by driftbisect. "
            "Move it, or give --out another folder."
        )


def add(report: Report, result: Result, out: Path) -> None:
    """Add a result to the newest probe. Its log goes to disk, and only the end stays in memory."""
    probe = report.probes[-1]
    probe.results.append(result)
    if result.log:
        label = re.sub(r"[^\w.]+", "-", f"{probe.name} {result.case}").strip("-")[:150]
        name = f"logs/probe{len(report.probes)}-{len(probe.results)}-{label}.log"
        result.log_file = own_files.save(out, name, result.log.encode())
        result.log = last_lines(result.log, SHOWN_LINES)[-SHOWN_CHARACTERS:]


def write(report: Report, out: Path) -> None:
    """Write report.json and every view of it, in place of any that were written before."""
    own_files.remove(out, keep="logs")
    for name in REPORTS:
        if (free := own_files.free_name(out / name)).name != name:
            report.note(f"{out / name} is yours, and is left as it is. This run's is {free.name}.")
    of_packages = [finding for finding in report.findings if finding.axis == "package"]
    for number, finding in enumerate(of_packages, start=1):
        name = f"upstream-issue-{number}"
        if finding.script_text:
            finding.script = own_files.save(out, f"{name}.py", finding.script_text.encode())
        issue = upstream_issue.issue(finding)
        finding.issue_file = own_files.save(out, f"{name}.md", issue.encode())
    own_files.save(out, "report.json", report.model_dump_json(indent=1).encode())
    own_files.save(out, "report.md", markdown.render(report).encode())
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
        views = Path(scratch)
        junit.write(report, views / "junit.xml")
        page.write(report, views / "report.html")
        tensorboard.write(report, views / "tensorboard")
        for file in filter(Path.is_file, sorted(views.rglob("*"))):
            own_files.save(out, str(file.relative_to(views)), file.read_bytes())


def _archive_unlisted_run(out: Path) -> None:
    """Pack the files of a run that left no list of them, such as one of release 0.1.

    They are not deleted, since nothing shows whether the user has edited them.
    """
    if not own_files.is_plain_file(out, "report.json"):
        return
    try:
        report = Report.model_validate_json((out / "report.json").read_bytes())
    except ValidationError:
        return
    if not {"format", "probes"} <= report.model_fields_set:
        return
    names = [name for name in _files_of(report, out) if own_files.is_plain_file(out, name)]
    with tarfile.open(own_files.free_name(out / ARCHIVE), "x") as archive:
        for name in names:
            archive.add(out / name, name)
    for name in names:
        (out / name).unlink(missing_ok=True)


def _files_of(report: Report, out: Path) -> list[str]:
    """Return the names of the report's files. report.json, which names the others, comes last."""
    names = [result.log_file for probe in report.probes for result in probe.results]
    names += [name for finding in report.findings for name in (finding.issue_file, finding.script)]
    for folder in tensorboard.runs(report):
        events = (out / "tensorboard" / folder).glob("events.out.tfevents.*")
        names += [str(file.relative_to(out)) for file in events]
    return [*filter(None, names), *reversed(REPORTS)]
