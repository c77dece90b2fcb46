"""Stacks that start from the user's own."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.index import Index, source_tree, wheel

JOB = "python -c 'import lib, other; exit(lib.VALUE + other.VALUE)'"
FOUND = [("lib", "regression", "1.1", "1.2")]


@pytest.fixture(autouse=True)
def releases(index):
    index.series("lib", [0, 0, 1, 1])
    index.series("other", [0, 1, 1])


def bisect(tool, origin, job=JOB):
    return tool("bisect", "lib", "1.0", "1.3", "--from", origin, "--run", job)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_suspect_moves_alone_and_past_its_caps(tool, index):
    index.add("wrapper", "1.0", requires=["lib<1.1"])
    tool.write("requirements.txt", "lib==1.0\nother==1.0\nwrapper")
    run = bisect(tool, "requirements.txt")
    assert run.findings == FOUND
    assert {probe["versions"]["other"] for probe in run.report["probes"]} == {"1.0"}


def test_a_project_is_installed_with_its_extras_and_left_as_it_was(tool):
    built = wheel("mine", "1", {"mine.py": "import lib, other\nexit(lib.VALUE + other.VALUE)"})
    files = source_tree("mine", "1", built, "open('litter', 'w')")
    files["pyproject.toml"] += (
        b'\n[project]\nname = "mine"\nversion = "1"\ndependencies = ["lib<1.1"]\n'
        b'optional-dependencies.train = ["other==1.0"]'
    )
    for name, content in files.items():
        tool.write(f"project/{name}", "").write_bytes(content)
    before = snapshot(tool.folder / "project")
    assert bisect(tool, "project[train]", "python -m mine").findings == FOUND
    assert snapshot(tool.folder / "project") == before
    assert "Did you mean train?" in bisect(tool, "project[trian]").stderr


def test_an_environment_is_read_and_left_as_it_was(tool):
    venv = tool.folder / "env"
    for words in (
        ["venv", "--python", sys.executable, venv],
        ["pip", "install", "--python", venv, "lib==1.0", "other==1.0"],
    ):
        subprocess.run([find_uv_bin(), *words], env=tool.env, check=True)
    before = snapshot(venv)
    assert bisect(tool, "env").findings == FOUND
    assert snapshot(venv) == before


def test_the_files_own_index_is_used(tool):
    with Index() as private:
        private.add("inhouse", "1.0")
        lines = [f"--extra-index-url {private.url}/simple", "inhouse==1.0", "lib", "other==1.0"]
        tool.write("requirements.txt", "\n".join(lines))
        assert bisect(tool, "requirements.txt", f"python -c 'import inhouse' && {JOB}").findings


def test_a_dry_run_tells_the_cost_and_runs_nothing(tool, tmp_path):
    tool.write("requirements.txt", "lib==1.0\nother==1.0")
    options = ["--from", "requirements.txt", "--run", "touch ran", "--dry-run"]
    run = tool("bisect", "lib", "1.0", "1.3", *options)
    assert run.code == 0
    assert "4 releases: 1.0, 1.1, 1.2, 1.3" in run.stdout
    assert "Probes: 10 if one release" in run.stdout
    assert "Downloads: at most 6 packages" in run.stdout
    assert not list((tmp_path / "my cache").glob("environments/*/bin"))
    assert [file.name for file in tool.folder.iterdir()] == ["requirements.txt"]

    tool("check", "--from", "requirements.txt", "--run", "true")
    assert "Downloads: none." in tool("check", *options).stdout
