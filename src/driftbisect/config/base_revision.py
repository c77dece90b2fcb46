"""Finds the revision that a cell with `compare` takes the old lock file from."""

import json
import os
from pathlib import Path

from driftbisect.packages import revisions


def default_base() -> str:
    """Return the commit that a pull request, merge group or push builds on, or else HEAD."""
    event_file = os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_file).read_bytes()) if event_file else {}
    if "merge_group" in event:
        return str(event["merge_group"]["base_sha"])
    if "pull_request" in event:
        # GitHub checks out a merge of the pull request into the base branch as it is now. That may
        # be newer than the event's base, and others' upgrades are not this pull request's.
        parents = revisions.parents_of_head()
        if parents[1:] == [event["pull_request"]["head"].get("sha")]:
            return parents[0]
        return revisions.fork_point(event["pull_request"]["base"]["sha"])
    # The first push of a branch has only zeros here.
    return str(event["before"]) if event.get("before", "").strip("0") else "HEAD"
