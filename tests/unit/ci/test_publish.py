import json

import pytest

from driftbisect.ci.steps import ci
from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import Result
from driftbisect.util.errors import MachineError
from driftbisect.watch import state
from driftbisect.watch.state import Regression, State, Watched


def after(*seen, fixed_in=None):
    """The state that a watch job leaves, in which release 1.1 has a regression."""
    good, bad = (Result(case="a[b]", outcome=outcome) for outcome in ("pass", "crash"))
    finding = Finding(package="lib", kind="regression", before="1.0", after="1.1", cases=["a[b]"])
    finding.changes = [Change(before=good, after=bad)]
    regression = Regression(
        finding=finding, device="cpu", failing={"a[b]": "x"}, last_bad="1.1", fixed_in=fixed_in
    )
    packages = {"lib": Watched(seen=list(seen))}
    return State(format=state.FORMAT, packages=packages, regressions=[regression])


@pytest.fixture
def publish(github, monkeypatch, tmp_path):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def run(handed_over):
        for name, value in github.env.items():
            monkeypatch.setenv(name, value)
        state.save(handed_over, tmp_path / "watch.json")
        ci(["publish", str(tmp_path / "watch.json")], standalone_mode=False)

    return run


@pytest.mark.parametrize("seen_later", [["1.1", "1.2"], ["1.1"]])
def test_a_rerun_of_an_older_run_does_not_roll_the_state_back(publish, github, seen_later):
    publish(after("1.1"))
    publish(after(*seen_later, fixed_in="1.2"))
    stored = github.file("driftbisect-state")
    assert json.loads(stored)["regressions"][0]["fixed_in"] == "1.2"

    publish(after("1.1"))
    assert github.file("driftbisect-state") == stored
    assert [issue["state"] for issue in github.issues] == ["closed"]
    assert [len(messages) for messages in github.chats.values()] == [2, 2]


def test_a_rerun_sends_only_what_did_not_arrive(publish, github):
    github.faults = [("POST", "teams", 404, {}, False)]
    with pytest.raises(MachineError):
        publish(after("1.1"))
    publish(after("1.1"))
    assert [len(github.issues), *map(len, github.chats.values())] == [1, 1, 1]
