"""Installed outside the checkout, the tool works in an empty folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import git

pytestmark = pytest.mark.real
ROOT = Path(__file__).parents[2]
SHIPPED = ["src", "checks", "ds_configs", "pyproject.toml", "README.md"]
SHIPPED += ["known_bugs.toml", "version_matrix.toml"]


def uv(*arguments):
    subprocess.run([find_uv_bin(), *arguments], check=True)


def from_wheel(folder):
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git.commit(folder)
    return f"git+{folder.as_uri()}"


def install(source, folder):
    """Install the tool in a fresh environment, and return its command."""
    uv("venv", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", source(folder / "source"))
    return [folder / "venv" / "bin" / "driftbisect"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return install(from_wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def repository(tmp_path):
    return install(from_git, tmp_path)


def test_real_checks_run_from_the_wheel(real, wheel):
    """There the checks lie in site-packages, and must still not count as a library."""
    real.program = wheel
    mapped, repeated = "stream[table,map]", "stream[table,repeat]"
    cases = f"{mapped} or {repeated}"
    run = real("bisect", "datasets", "3.2.0", "3.3.0", "-k", cases, "--device", "cpu", "--rerun")
    assert (run.code, run.findings) == (0, [])
    outcomes = {
        (probe["versions"]["datasets"], result["case"]): result["outcome"]
        for probe in run.report["probes"]
        for result in probe["results"]
    }
    assert outcomes == {
        ("3.2.0", mapped): "pass",
        ("3.2.0", repeated): "skip",  # the method is new in 3.3.0
        ("3.3.0", mapped): "pass",
        ("3.3.0", repeated): "pass",
    }


@pytest.mark.parametrize("source", ["wheel", "repository"])
def test_bisects_in_an_empty_folder(tool, index, request, source):
    tool.program = request.getfixturevalue(source)
    index.series("lib", [0, 0, 1])
    run = tool("bisect", "lib", "1.0", "1.2", "--run", "python -c 'import lib; exit(lib.VALUE)'")
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    # Listing the cases loads every check and every DeepSpeed file that it ships.
    assert "Did you mean offload or offloaded?" in tool("check", "-k", "ofload").stderr
