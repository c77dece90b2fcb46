"""The workflows, end to end under act, with the real tool. Run them by `nox -s workflows`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support import git, toy
from support.act import COMMIT, REPOSITORY, Act, pull_request
from support.github import TOKEN
from support.tool import PYTHON

TOY = f"k = 'toy'\npython = '{PYTHON}'\n"
# Its uv settings rule out driftbisect's own dependencies.
PROJECT = f"""
[project]
name = "models"
version = "1"
requires-python = ">={PYTHON}"
dependencies = ["lib", "other"]

[tool.uv]
constraint-dependencies = ["click<1"]
exclude-newer = "2025-01-01T00:00:00Z"
"""
WATCH_CALLER = f"""
on: {{ schedule: [cron: "0 0 * * *"] }}
jobs:
  call:
    uses: {REPOSITORY}/.github/workflows/watch.yml@{COMMIT}
    secrets:
      SLACK_WEBHOOK_URL: ${{{{ secrets.SLACK_WEBHOOK_URL }}}}
      TEAMS_WEBHOOK_URL: ${{{{ secrets.TEAMS_WEBHOOK_URL }}}}
"""
AUDITOR = f"""
on: push
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1
      - uses: {REPOSITORY}@{COMMIT}
        with:
          command: audit pins.txt
"""
MATRIX_CALLER = f"""
on: pull_request
jobs:
  call:
    uses: {REPOSITORY}/.github/workflows/matrix.yml@{COMMIT}
"""


@pytest.fixture
def act(tool, tmp_path):
    del tool.env["UV_NO_CONFIG"]
    act = Act(tmp_path, {**tool.env, "UV_FIND_LINKS": tool.env["TOOL_WHEELS"]})
    (act.source / "checks" / "toy.py").write_text(toy.CHECK)
    return act


@pytest.fixture
def own_workflow(act, tmp_path):
    """Runs a workflow in driftbisect's own repository."""

    def run(workflow, event_name, event, matrix, **variables):
        repository = shutil.copytree(act.source, tmp_path / "own")
        git.commit(repository, {"version_matrix.toml": matrix.encode()})
        return act(repository, workflow, event_name, event, **variables)

    return run


@pytest.fixture
def bump(tool, index):
    """In a team's repository, after `init`: commits one upgrade, and returns its pull request."""
    index.series("lib", [{"b": 2}, {"b": 2}, 2, 2])  # case b always fails, and case a from 1.2
    index.series("other", [1, 1])

    def lock(*pins):
        upgrades = [f"--upgrade-package={pin}" for pin in pins]
        subprocess.run(["uv", "lock", *upgrades], cwd=tool.folder, env=tool.env, check=True)

    tool.write("pyproject.toml", PROJECT)
    lock("lib==1.0", "other==1.0")
    git.git(tool.folder, "init")
    assert tool("init", "uv.lock", "--action", f"{REPOSITORY}@{COMMIT}").code == 0
    with (tool.folder / "version_matrix.toml").open("a") as matrix:
        matrix.write(TOY)
    tool.write(".github/workflows/caller.yml", MATRIX_CALLER)
    base = git.commit(tool.folder)

    def run(*pins):
        lock(*pins)
        return pull_request(base, git.commit(tool.folder), author="Bot")

    return run


def cells(*versions):
    return f"[cells.c]\n{TOY}versions.lib = {list(versions)}"


def test_the_workflow_that_init_writes_gates_upgrades(act, bump, tool):
    harmless = act(tool.folder, "driftbisect", "pull_request", bump("lib==1.1", "other==1.1"))
    assert harmless.jobs == {"driftbisect": "success"}

    # The next hosted runner has only what the action saved.
    cache = Path(tool.env["DRIFTBISECT_CACHE"])
    for entry in [entry for entry in cache.iterdir() if not entry.is_symlink()]:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    bad = act(tool.folder, "driftbisect", "pull_request", bump("lib==1.3"))
    assert bad.jobs == {"driftbisect": "failure"}
    assert "BROKEN in lib 1.2" in bad.summary
    assert "<failure" in (act.artifacts / "driftbisect" / "junit.xml").read_text()
    base = act.report("driftbisect")["probes"][0]
    assert base["versions"]["lib"] == "1.0"


def test_a_team_calls_the_pipeline_with_no_secret_and_shared_failures_stay_green(act, bump, tool):
    run = act(tool.folder, "caller", "pull_request", bump("lib==1.1"))
    assert run.jobs == dict.fromkeys(["plan", "upgrade (CPU only)", "junit", "gate"], "success")
    assert [verdict["safe"] for verdict in act.report("cell-upgrade")["verdicts"]] == [True]


def test_the_action_audits_a_requirements_file(act, tool):
    tool.write(".github/workflows/audit.yml", AUDITOR)
    tool.write("pins.txt", "deepspeed==0.18.0")
    git.commit(tool.folder)
    run = act(tool.folder, "audit", "push", {})
    assert run.jobs == {"audit": "failure"} and "zero2-accumulation" in run.summary


def test_a_clean_pull_request_is_green(own_workflow, index):
    index.series("lib", [1, 1])
    run = own_workflow("matrix", "pull_request", pull_request(), cells("1.0", "1.1"))
    assert len(run.jobs) == 5 and set(run.jobs.values()) == {"success"}
    assert sum("(CPU only)" in name for name in run.jobs) == 2
    assert "(https://example.com/artifact)" in run.summary


def test_a_planted_regression_turns_the_gate_red(own_workflow, index):
    index.series("lib", [1, 2])
    jobs = own_workflow("matrix", "pull_request", pull_request(), cells("1.1")).jobs
    assert (jobs["plan"], jobs["junit"], jobs["gate"]) == ("success", "failure", "failure")


def test_a_lost_report_turns_the_gate_red(own_workflow, index):
    index.series("lib", [1])
    lost = {"LOSE_ARTIFACT": "cell-c-lib-1.0"}
    jobs = own_workflow("matrix", "pull_request", pull_request(), cells("1.0"), **lost).jobs
    assert {name for name, result in jobs.items() if result != "success"} == {"junit", "gate"}


def test_a_called_watch_keeps_its_state_on_a_branch_and_opens_an_issue(act, index, github, tool):
    tool.write("version_matrix.toml", f"[watch]\npackages = ['lib']\n{TOY}")
    tool.write(".github/workflows/caller.yml", WATCH_CALLER)
    git.commit(tool.folder)
    options = []
    for name, value in github.env.items():
        is_secret = name.endswith(("_TOKEN", "_WEBHOOK_URL"))
        options += ["--secret" if is_secret else "--env", f"{name}={value}"]

    green = dict.fromkeys(["plan", "watch", "publish"], "success")
    index.series("lib", [1])
    assert act(tool.folder, "caller", "schedule", {}, *options).jobs == green
    assert github.issues == []

    # This release is wrong in any case. It is also wrong in case b if it can see a secret.
    sees = f"any(secret in str(os.environ) for secret in [{TOKEN!r}, '/hooks/'])"
    spying = f"import os; VALUE = dict(a=2, b=1 + {sees})"
    index.add("lib", "1.1", spying, "2024-03-01")
    assert act(tool.folder, "caller", "schedule", {}, *options).jobs == green
    assert [issue["title"] for issue in github.issues] == ["Regression in lib 1.1"]
    assert [len(messages) for messages in github.chats.values()] == [1, 1]
    (regression,) = json.loads(github.file("driftbisect-state"))["regressions"]
    assert list(regression["failing"]) == ["toy[a]"]


def test_a_bisect_on_demand(act, own_workflow, index):
    index.series("lib", [0, 0, 1])
    command = "python -c 'import lib; exit(lib.VALUE)' # \"$(exit 9)"
    inputs = {"package": "lib", "first": "1.0", "last": "1.2", "run": command}
    run = own_workflow("bisect", "workflow_dispatch", {"inputs": inputs}, "")
    assert run.jobs == {"plan": "success", "bisect": "success"}
    assert [finding["after"] for finding in act.report("bisect")["findings"]] == ["1.2"]
