"""Finds the revision that a cell with `compare` takes the old lock file from."""

import json
import os
import re
from pathlib import Path
from typing import Any

from driftbisect.packages import revisions
from driftbisect.util.errors import Error, UsageError


def default_base() -> str:
    """Return the commit that a pull request, merge group or push builds on, or else HEAD."""
    require_the_pull_request()
    event = _event()
    if "merge_group" in event:
        return str(event["merge_group"]["base_sha"])
    if "pull_request" in event:
        # GitHub checks out a merge of the pull request into the base branch as it is now. That may
        # be newer than the event's base, and others' upgrades are not this pull request's.
        parents = revisions.parents_of_head()
        if parents[1:] == [event["pull_request"]["head"].get("sha")]:
            return parents[0]
        return revisions.fork_point(event["pull_request"]["base"]["sha"])
    if "workflow_run" in event or "issue" in event:
        raise Error("This event names no base to compare with. Give one with --base.")
    # The first push of a branch has only zeros here.
    return str(event["before"]) if event.get("before", "").strip("0") else "HEAD"


def require_the_pull_request() -> None:
    """Raise an error if the event is about a pull request that the checkout does not hold."""
    head = _event().get("pull_request", {}).get("head", {}).get("sha", "")
    if re.fullmatch(r"[0-9a-f]{40,64}", head) and not _is_checked_out(head):
        raise Error(
            f"The checkout does not hold the pull request's commit {head[:9]}, so its change "
            "cannot be judged. The event pull_request_target checks out the base: use pull_request."
        )


def _is_checked_out(commit: str) -> bool:
    try:
        return commit in revisions.parents_of_head() or revisions.fork_point(commit) == commit
    except UsageError:
        return False


def _event() -> dict[str, Any]:
    file = os.environ.get("GITHUB_EVENT_PATH")
    return json.loads(Path(file).read_bytes()) if file else {}
