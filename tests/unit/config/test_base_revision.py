import json
from pathlib import Path

import pytest

from driftbisect.config.base_revision import default_base
from driftbisect.packages import revisions
from driftbisect.util.errors import Error
from support import git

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


@pytest.mark.parametrize("is_fetched", [True, False])
def test_a_checkout_of_the_base_is_not_compared_with_itself(monkeypatch, is_fetched):
    base = git.commit(Path.cwd(), {"lock": b"old"})
    head = git.commit(Path.cwd(), {"lock": b"new"})
    event = {"head": {"sha": head if is_fetched else "a" * 40}, "base": {"sha": base}}
    Path("event.json").write_text(json.dumps({"pull_request": event}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    if is_fetched:
        assert default_base() == base
    git.git(Path.cwd(), "checkout", "--quiet", base)
    with pytest.raises(Error, match="pull_request_target"):
        default_base()
