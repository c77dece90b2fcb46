"""The workflow from `init` under act, on real releases. Run it by `nox -s workflows -- -m slow`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import git
from support.act import COMMIT, REPOSITORY, WITHOUT_NETWORK, Act, pull_request
from support.tool import PYTHON, Tool

pytestmark = [pytest.mark.real, pytest.mark.slow]

PROJECT = f"""
[project]
name = "models"
version = "1"
requires-python = "=={PYTHON}.*"
dependencies = ["accelerate", "deepspeed", "setuptools", "torch==2.5.1", "transformers"]

[tool.uv]
environments = ["sys_platform == 'linux'"]
exclude-newer = "2025-11-20T00:00:00Z"
"""
HARMLESS = {
    "certifi==2025.1.31": "certifi==2025.8.3",
    "filelock==3.17.0": "filelock==3.18.0",
    "idna==3.9": "idna==3.10",
    "packaging==24.2": "packaging==25.0",
    "tqdm==4.66.5": "tqdm==4.67.1",
}
BASE = ["deepspeed==0.17.5", "transformers==4.50.3", "accelerate==1.6.0", *HARMLESS]
ZERO2 = {
    "zero_optimization": {"stage": 2},
    "gradient_accumulation_steps": "auto",
    "train_micro_batch_size_per_gpu": "auto",
}
# By name: the bumps, and what the summary says.
PULL_REQUESTS = {
    "deepspeed": (["deepspeed==0.18.2", *HARMLESS.values()], "BROKEN in deepspeed 0.17.6"),
    "harmless": (list(HARMLESS.values()), "SAFE: no difference"),
    # This release changes YaRN, which the repository does not use.
    "transformers": (["transformers==4.51.0"], "SAFE: no difference"),
}


def offline_act(folder, tool):
    """act has no network. So the caches first get what the action installs, and the releases."""
    act = Act(folder, tool.env, WITHOUT_NETWORK)
    subprocess.run(["uv", "venv", "--python", ">=3.10"], cwd=folder, check=True)
    install = ["uv", "pip", "install", "--python", ".venv", "--editable", act.source]
    subprocess.run(install, cwd=folder, check=True)
    return act


def test_a_job_from_init_try_names_the_release_and_the_step(tmp_path):
    tool = Tool(tmp_path / "project", dict(os.environ))
    shutil.copytree(Path(__file__).parents[2] / "examples" / "llama-7b", tool.folder)
    tool.write(".gitignore", "driftbisect-out")
    git.git(tool.folder, "init")
    assert tool("init", "--try", "--action", f"{REPOSITORY}@{COMMIT}").code == 0
    base, pins = git.commit(tool.folder), (tool.folder / "requirements.txt").read_text()
    tool.write("requirements.txt", pins.replace("0.17.5", "0.17.6"))
    event = pull_request(base, git.commit(tool.folder), author="Bot")

    act = offline_act(tmp_path, tool)
    assert tool("matrix", "--base", base, "-k", "zero2.json and classes").code in (0, 1)
    run = act(tool.folder, "driftbisect", "pull_request", event, UV_OFFLINE="1")

    assert run.jobs == {"driftbisect": "failure"}
    assert "job: NOT SAFE: 1 case got worse; see deepspeed 0.17.6" in run.summary
    assert "runs part at step 1 in the backward pass" in run.summary


@pytest.mark.parametrize("name", PULL_REQUESTS)
def test_only_an_upgrade_that_reaches_the_team_is_red(tmp_path, name):
    bumps, expected = PULL_REQUESTS[name]
    # With the usual cache, as on a self-hosted runner, so that the base is installed only once.
    tool = Tool(tmp_path / "project", dict(os.environ))

    def lock(pins):
        upgrades = [f"--upgrade-package={pin}" for pin in pins]
        subprocess.run(["uv", "lock", *upgrades], cwd=tool.folder, check=True)

    tool.write("pyproject.toml", PROJECT)
    tool.write("configs/ours.json", json.dumps(ZERO2))
    tool.write(".gitignore", "driftbisect-out")
    lock(BASE)
    git.git(tool.folder, "init")
    assert tool("init", "--action", f"{REPOSITORY}@{COMMIT}").code == 0
    assert len((tool.folder / ".github/workflows/driftbisect.yml").read_text().splitlines()) <= 25
    base = git.commit(tool.folder)
    lock(bumps)
    event = pull_request(base, git.commit(tool.folder), author="Bot")

    act = offline_act(tmp_path, tool)
    deepspeed_cases = "(zero or trainer) and ours.json"
    assert tool("matrix", "--base", base, "-k", deepspeed_cases).code in (0, 1)
    run = act(tool.folder, "driftbisect", "pull_request", event, UV_OFFLINE="1")

    assert run.jobs == {"driftbisect": "success" if expected.startswith("SAFE") else "failure"}
    assert expected in run.summary
    results = [r for probe in act.report("driftbisect")["probes"] for r in probe["results"]]
    assert {"drift", "trainer"} <= {result["case"].split("[")[0] for result in results}
