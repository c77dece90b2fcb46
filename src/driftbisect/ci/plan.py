"""Decides which jobs a workflow starts, and on which runners."""

from typing import Any

from driftbisect.config import cells
from driftbisect.config.matrix_file import MatrixFile, Runners, RunSettings
from driftbisect.util.errors import UsageError

Json = dict[str, Any]
HOSTED = Runners()


def placement(job: RunSettings, runners: Runners, trusted: bool = True) -> Json:
    """A job that asks for a label which no runner has waits a day, so GPUs must be declared."""
    if not trusted:
        return {"runner": HOSTED.cpu, "device": "cpu"}
    if job.device != "cpu" and (job.runner or runners.cuda):
        return {"runner": job.runner or runners.cuda, "device": "cuda"}
    return {"runner": job.runner or runners.cpu, "device": "cpu"}


def jobs(config: MatrixFile, event_name: str, event: Json) -> list[Json]:
    weekly = event_name in ("schedule", "workflow_dispatch")
    planned = []
    for name, cell in cells.select(config.cells).items():
        if weekly or cell.pull_requests:
            place = placement(cell, config.runners, not _from_fork(event))
            label = name if place["device"] == "cuda" else f"{name} (CPU only)"
            planned.append(
                {"cell": name, "label": label, "suite": "full" if weekly else "", **place}
            )
    if not planned:
        raise UsageError("Every cell has pull_requests = false, so nothing would be checked.")
    return planned


def _from_fork(event: Json) -> bool:
    if "pull_request" not in event:
        return False
    # A deleted fork leaves no repository.
    head, base = (event["pull_request"][side]["repo"] or {} for side in ("head", "base"))
    return bool(head.get("full_name") != base["full_name"])
