"""The required check: green only if every planned cell has a report in which nothing went wrong."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from driftbisect.model.report import Probe, Report
from driftbisect.util.text import some

MOST_BYTES = 50_000_000


def problems(needs: dict[str, Any], folder: Path) -> Iterator[str]:
    """`needs` is the workflow's context of that name. To GitHub, a skipped job is a success."""
    for job, state in needs.items():
        if state["result"] != "success":
            yield f"The job '{job}' ended as {state['result']}."
    planned = json.loads(needs["plan"]["outputs"].get("plan") or "[]")
    if not planned:
        yield "No cell was planned."
    found = dict(_probes(folder))
    for cell in (job["cell"] for job in planned):
        if cell not in found:
            yield f"{cell}: its report is missing or unreadable."
            continue
        report, probe = found[cell]
        if unexpected := [result.case for result in probe.results if result.unexpected]:
            yield f"{cell}: {some(unexpected)}"
        elif not probe.tested:
            yield f"{cell}: nothing was checked. {probe.problem or ''}"
        elif report.exit_code:
            yield f"{cell}: {report.error or 'the run failed'}"


def _probes(folder: Path) -> Iterator[tuple[str, tuple[Report, Probe]]]:
    # Found by content: a download that matches a single artifact makes no folder for it.
    for file in folder.rglob("report.json"):
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            try:
                report = Report.model_validate_json(file.read_bytes())
            except ValidationError:
                continue
            yield from ((probe.name, (report, probe)) for probe in report.probes)
