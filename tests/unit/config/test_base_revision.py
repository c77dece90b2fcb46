import json
from pathlib import Path

import pytest

from driftbisect.config.base_revision import default_base
from driftbisect.packages import revisions

PULL_REQUEST = {"pull_request": {"head": {"sha": "head"}, "base": {"sha": "base"}}}


@pytest.mark.parametrize(
    ("event", "parents", "base"),
    [
        ({"merge_group": {"base_sha": "queued"}}, [], "queued"),
        (PULL_REQUEST, ["newer base", "head"], "newer base"),
        (PULL_REQUEST, ["earlier commit"], "fork from base"),
        ({"before": "pushed"}, [], "pushed"),
        ({"before": "0" * 40}, [], "HEAD"),
        ({"schedule": "0 0 * * 0"}, [], "HEAD"),
    ],
)
def test_the_base_is_what_the_event_builds_on(monkeypatch, event, parents, base):
    Path("event.json").write_text(json.dumps(event))
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    monkeypatch.setattr(revisions, "parents_of_head", lambda: parents)
    monkeypatch.setattr(revisions, "fork_point", lambda commit: f"fork from {commit}")
    assert default_base() == base


def test_outside_a_workflow_the_base_is_head(monkeypatch):
    monkeypatch.delenv("GITHUB_EVENT_PATH", raising=False)
    assert default_base() == "HEAD"
