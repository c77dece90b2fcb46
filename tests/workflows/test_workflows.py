"""The workflows, end to end under act, with the real tool. Run them by `nox -s workflows`."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from support import toy
from support.github import TOKEN
from support.tool import PYTHON

ROOT = Path(__file__).parents[2]
STAND_INS = {
    "astral-sh/setup-uv": "nothing",
    "actions/upload-artifact": "upload",
    "actions/download-artifact": "download",
    "mikepenz/action-junit-report": "junit",
}
REPOSITORY = {"repo": {"full_name": "team/models"}}
PULL_REQUEST = {"pull_request": {"head": REPOSITORY, "base": REPOSITORY}}


@pytest.fixture
def act(tool, github, tmp_path):
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], (
        "act contacts outside addresses, so it may only run in a network namespace"
    )
    repository, artifacts = tmp_path / "repository", tmp_path / "artifacts"
    for name in ["src", "checks", "ds_configs", ".github"]:
        shutil.copytree(ROOT / name, repository / name)
    for name in ["action.yml", "pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, repository)
    (repository / "checks" / "toy.py").write_text(toy.CHECK)
    subprocess.run(["git", "init", "--quiet", repository], check=True)

    text = "".join(file.read_text() for file in repository.rglob("*.yml"))
    options = ["--action-offline-mode", "--no-cache-server", "--json", "--concurrent-jobs=1"]
    options += ["-P", "ubuntu-latest=-self-hosted", "--action-cache-path", tmp_path / "act"]
    for name, commit in set(re.findall(r"uses: (\S+)@(\w{40})", text)):
        if name in STAND_INS:
            folder = Path(__file__).parent / "stand-ins" / STAND_INS[name]
            options += ["--local-repository", f"{name}@{commit}={folder}"]
    for name in ["GITHUB_TOKEN", "SLACK_WEBHOOK_URL", "TEAMS_WEBHOOK_URL"]:
        options += ["--secret", f"{name}={github.env[name]}"]
    for name in ["GITHUB_API_URL", "GITHUB_REPOSITORY"]:
        options += ["--env", f"{name}={github.env[name]}"]

    def run(workflow, event_name, event, matrix, **variables):
        shutil.rmtree(artifacts, ignore_errors=True)
        artifacts.mkdir()
        (repository / "version_matrix.toml").write_text(matrix)
        (tmp_path / "event.json").write_text(json.dumps(event))
        env = {
            **tool.env,
            **variables,
            "ACT_DISABLE_VERSION_CHECK": "1",
            "ARTIFACTS": str(artifacts),
            "DOCKER_HOST": f"unix://{tmp_path}/none.sock",
            "UV_FIND_LINKS": tool.env["TOOL_WHEELS"],
        }
        chosen = [
            event_name,
            "-W",
            f".github/workflows/{workflow}.yml",
            "-e",
            tmp_path / "event.json",
        ]
        done = subprocess.run(
            ["act", *chosen, *options], cwd=repository, env=env, capture_output=True, text=True
        )
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        print(*(line["msg"].rstrip() for line in lines), done.stderr, sep="\n")
        run.output = done.stdout
        # act skips a job that has no runner, and calls that success: so name each job that ran.
        return {
            line["job"].split("/")[-1].strip(): line["jobResult"]
            for line in lines
            if "jobResult" in line
        }

    run.artifacts = artifacts
    return run


def cells(*versions):
    return f"[cells.c]\nk = 'toy'\npython = '{PYTHON}'\nversions.lib = {list(versions)}"


def test_a_clean_pull_request_is_green(act, index):
    index.series("lib", [1, 1])
    jobs = act("matrix", "pull_request", PULL_REQUEST, cells("1.0", "1.1"))
    assert len(jobs) == 5 and set(jobs.values()) == {"success"}
    assert sum("(CPU only)" in name for name in jobs) == 2
    assert "(https://example.com/artifact)" in act.output


def test_a_planted_regression_turns_the_gate_red(act, index):
    index.series("lib", [1, 2])
    jobs = act("matrix", "pull_request", PULL_REQUEST, cells("1.1"))
    assert (jobs["plan"], jobs["junit"], jobs["gate"]) == ("success", "failure", "failure")


def test_a_lost_report_turns_the_gate_red(act, index):
    index.series("lib", [1])
    jobs = act("matrix", "pull_request", PULL_REQUEST, cells("1.0"), LOSE_ARTIFACT="cell-c-lib-1.0")
    assert [name for name, result in jobs.items() if result != "success"] in (
        ["junit", "gate"],
        ["gate", "junit"],
    )


def test_the_watch_keeps_its_state_on_a_branch_and_opens_an_issue(act, index, github):
    matrix = f"[watch]\npackages = ['lib']\nk = 'toy'\npython = '{PYTHON}'"
    green = dict.fromkeys(["plan", "watch", "publish"], "success")
    index.series("lib", [1])
    assert act("watch", "schedule", {}, matrix) == green
    assert github.issues == []

    # This release is wrong in any case. It is also wrong in case b if it can see a secret.
    sees = f"any(secret in str(os.environ) for secret in [{TOKEN!r}, '/hooks/'])"
    spying = f"import os; VALUE = dict(a=2, b=1 + {sees})"
    index.add("lib", "1.1", spying, "2024-03-01")
    assert act("watch", "schedule", {}, matrix) == green
    assert [issue["title"] for issue in github.issues] == ["Regression in lib 1.1"]
    assert [len(messages) for messages in github.chats.values()] == [1, 1]
    (regression,) = json.loads(github.file("driftbisect-state"))["regressions"]
    assert list(regression["failing"]) == ["toy[a]"]


def test_a_bisect_on_demand(act, index):
    index.series("lib", [0, 0, 1])
    command = "python -c 'import lib; exit(lib.VALUE)' # \"$(exit 9)"
    inputs = {"package": "lib", "first": "1.0", "last": "1.2", "run": command}
    jobs = act("bisect", "workflow_dispatch", {"inputs": inputs}, "")
    assert jobs == {"plan": "success", "bisect": "success"}
    report = json.loads((act.artifacts / "bisect" / "report.json").read_text())
    assert [finding["after"] for finding in report["findings"]] == ["1.2"]
