"""Decides the required check. It is green only if every planned cell has a clean report."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from driftbisect.model.report import Report
from driftbisect.reports import phrases
from driftbisect.util.text import some

MOST_BYTES = 50_000_000


def problems(needs: dict[str, Any], folder: Path) -> Iterator[str]:
    """Yield each reason for a red gate, from the jobs' results and the reports in the folder.

    `needs` is the workflow's context of that name. GitHub would count a skipped job as a success,
    so the gate looks at each result itself.
    """
    for job, state in needs.items():
        if state["result"] != "success":
            yield f"The job '{job}' ended as {state['result']}."
    planned = json.loads(needs["plan"]["outputs"].get("plan") or "[]")
    if not planned:
        yield "No cell was planned."
    reports = {cell: report for report in _reports(folder) for cell in _cells(report)}
    for cell in (job["cell"] for job in planned):
        if cell not in reports:
            yield f"{cell}: its report is missing or unreadable."
        elif (problem := _problem(cell, reports[cell])) is not None:
            yield f"{cell}: {problem}"


def _problem(cell: str, report: Report) -> str | None:
    """Return what is wrong with the cell, if anything is."""
    verdicts = [verdict for verdict in report.verdicts if verdict.name == cell]
    probes = [probe for probe in report.answers if probe.name == cell]
    for verdict in verdicts:
        if not verdict.safe:
            blamed = [phrases.headline(finding) for finding in report.findings]
            return "; ".join([verdict.text, *blamed])
    if unexpected := [r.case for probe in probes for r in probe.results if r.unexpected]:
        return some(unexpected)
    if probes and not any(probe.tested for probe in probes):
        return f"nothing was checked. {probes[0].problem or ''}"
    if report.exit_code:
        return report.error or "the run failed"
    return None


def _cells(report: Report) -> list[str]:
    """Return the cells that a report speaks for. One that compares is known by its verdict."""
    return [answer.name for answer in report.answers] + [v.name for v in report.verdicts]


def _reports(folder: Path) -> Iterator[Report]:
    """Yield every readable report under the folder.

    Folder names do not tell the cells, since a download of a single artifact makes no folder.
    """
    for file in folder.rglob("report.json"):
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            try:
                yield Report.model_validate_json(file.read_bytes())
            except ValidationError:
                continue
