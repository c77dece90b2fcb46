"""Decides which jobs a workflow starts, and on which runners."""

from typing import Any

from driftbisect.config import cells
from driftbisect.config.matrix_file import Cell, MatrixFile, Runners, RunSettings
from driftbisect.util.errors import UsageError

Json = dict[str, Any]
HOSTED = Runners()
_WEEKLY_EVENTS = ("schedule", "workflow_dispatch")


def placement(settings: RunSettings, runners: Runners, trusted: bool = True) -> Json:
    """Return a job's runner labels and device. Code that is not `trusted` gets a hosted runner.

    A job gets a GPU only if the matrix file has labels for one, because GitHub lets a job wait a
    whole day for a label that no runner has.
    """
    if not trusted:
        return {"runner": HOSTED.cpu, "device": "cpu"}
    if settings.device != "cpu" and (settings.runner or runners.cuda):
        return {"runner": settings.runner or runners.cuda, "device": "cuda"}
    return {"runner": settings.runner or runners.cpu, "device": "cpu"}


def jobs(config: MatrixFile, event_name: str, event: Json) -> list[Json]:
    """Return the workflow's job matrix: one entry for each cell that this event runs."""
    if event_name == "pull_request_target":
        raise UsageError(
            "pull_request_target checks out the base, and not the change. Use pull_request."
        )
    planned = []
    for name, cell in cells.select(config.cells).items():
        if _runs_on(event_name, cell):
            place = placement(cell, config.runners, trusted=not _from_fork(event))
            label = name if place["device"] == "cuda" else f"{name} (CPU only)"
            # A cell with a command of its own runs no checks, so it has no suite to widen.
            suite = "full" if event_name in _WEEKLY_EVENTS and cell.run is None else ""
            planned.append({"cell": name, "label": label, "suite": suite, **place})
    if not planned:
        raise UsageError(
            f"No cell runs on the event '{event_name}', so nothing would be checked. A cell with "
            "`compare` runs only on pull requests, and one with pull_requests = false only weekly."
        )
    return planned


def _runs_on(event_name: str, cell: Cell) -> bool:
    if cell.compare is not None:  # other events have no base to compare with
        return cell.pull_requests and event_name in ("pull_request", "merge_group")
    return cell.pull_requests or event_name in _WEEKLY_EVENTS


def _from_fork(event: Json) -> bool:
    if "pull_request" not in event:
        return False
    # The head's repository is null if the fork has been deleted.
    head, base = (event["pull_request"][end]["repo"] or {} for end in ("head", "base"))
    return bool(head.get("full_name") != base["full_name"])
