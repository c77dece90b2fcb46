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
SHIPPED = ["src", "checks", "ds_configs", "pyproject.toml", "version_matrix.toml", "README.md"]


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


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_bisects_in_an_empty_folder(tool, index, tmp_path, source):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", source(tmp_path / "source"))
    tool.program = [tmp_path / "venv" / "bin" / "driftbisect"]

    index.series("lib", [0, 0, 1])
    run = tool("bisect", "lib", "1.0", "1.2", "--run", "python -c 'import lib; exit(lib.VALUE)'")
    assert run.findings == [("lib", "regression", "1.1", "1.2")]
    # DeclaredRequirements the cases loads every check and every DeepSpeed file that it ships.
    assert "Did you mean offload?" in tool("check", "-k", "ofload").stderr
