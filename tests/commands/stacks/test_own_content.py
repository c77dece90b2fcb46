"""A stack is what was really built: its own Python, and its own local packages."""

import subprocess
from pathlib import Path

import pytest

from driftbisect.model.stack import changes
from driftbisect.packages import uv
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.util.errors import Unbuildable
from support.git import add_submodule, commit, git
from support.index import source_tree, wheel
from support.tool import PYTHON

GATE = '[cells.upgrade]\ncompare = "r.txt"\nfrom = "r.txt"\nrun = "python job.py"'
WHEEL = "fork-1-py3-none-any.whl"


@pytest.fixture(autouse=True)
def releases(index):
    index.series("lib", [0, 0, 1])


def fork(code, folder="vendor/"):
    """The files of a package that has one version whatever its code, and must be built."""
    files = source_tree("fork", "1", wheel("fork", "1", {"fork/__init__.py": code}, ["lib"]))
    return {folder + name: content for name, content in files.items()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.fixture(scope="session")
def installed_pythons():
    return uv.pythons.__wrapped__()


@pytest.fixture
def other_python(installed_pythons, tool, tmp_path):
    """Lets the tool find a second Python, and returns its version."""
    others = [p for p in installed_pythons if p != PYTHON and int(p[2:]) >= 9]
    if not others:
        pytest.skip("needs a second Python")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(installed_pythons[others[0]])
    tool.env["UV_PYTHON_SEARCH_PATH"] += f":{tmp_path / 'bin'}"
    return others[0]


def run_again(tool, command):
    line = command.replace("driftbisect", " ".join(tool.program), 1)
    return subprocess.run(["bash", "-c", line], cwd=tool.folder, env=tool.env).returncode


def test_a_change_of_python_is_run_and_blamed(tool, other_python):
    job = f"import lib, sys; assert sys.version.startswith('{PYTHON}.')"
    for name, text in [("version_matrix.toml", GATE), ("job.py", job), ("r.txt", "lib==1.0")]:
        tool.write(name, text)
    commit(tool.folder, {".python-version": PYTHON.encode()})
    tool.write(".python-version", other_python)
    tool.write("r.txt", "lib==1.1")
    run = tool("matrix", "--base", "main")
    assert (run.code, run.findings) == (1, [("python", "regression", PYTHON, other_python)])
    assert run_again(tool, run.report["findings"][0]["reproduce"]) == 1


def test_a_bump_is_tested_on_the_python_that_has_it(tool, other_python):
    for name, version in [("old.txt", "1.0"), ("new.txt", "1.2")]:
        here = f"python_version == '{other_python}'"
        tool.write(name, f"lib=={version}; {here}\nlib==1.0; {here.replace('==', '!=')}")
    run = tool("compare", "old.txt", "new.txt", "--run", "python -c 'import lib; exit(lib.VALUE)'")
    assert (run.code, run.findings) == (1, [("lib", "regression", "1.1", "1.2")])


def test_a_change_of_build_that_no_index_has_is_not_tested(tool):
    tool.write("old.txt", "lib==1.0+cu118")
    tool.write("new.txt", "lib==1.0+cu121")
    run = tool("compare", "old.txt", "new.txt", "--run", "python -c 'import lib'")
    assert (run.code, "NOT TESTED: lib changed" in run.stdout) == (3, True)


def test_an_edited_fork_is_run_and_blamed(tool):
    tool.write("version_matrix.toml", GATE)
    tool.write("job.py", "import fork; exit(fork.VALUE)")
    commit(tool.folder, {"r.txt": b"-e ./vendor\nlib==1.0", **fork("VALUE = 0")})
    write(tool.folder, {"r.txt": b"-e ./vendor\nlib==1.1", **fork("VALUE = 1")})
    run = tool("matrix", "--base", "main")
    assert (run.code, [finding[:2] for finding in run.findings]) == (1, [("fork", "regression")])
    assert run_again(tool, run.report["findings"][0]["reproduce"]) == 1


@pytest.mark.parametrize("lines", ["./vendor", f"vendor/{WHEEL}", "-f vendor\nfork==1"])
def test_each_stack_has_its_own_revisions_package(project, lines):
    commit(project.folder, {"r.txt": lines.encode(), **fork("old")})
    write(project.folder, fork("new"))
    pair = project.since("main", "r.txt")
    assert changed_packages(pair) == {"fork"}
    assert [project.install(stack)["fork"] for stack in pair] == ["1 old", "1 new"]


def test_a_copy_of_a_package_is_no_change(project):
    same = fork("", "")
    commit(project.folder / "a", same), commit(project.folder / "b", same)
    assert changes(*project.ends("./a\nlib==1.0", "./b\nlib==1.1")) == ["lib 1.0 -> 1.1"]


def test_a_fork_that_replaces_a_release_is_only_in_its_own_stack(project, index):
    index.add("fork", "1", "released")
    commit(project.folder, {"old.txt": b"fork==1", "new.txt": b"./vendor", **fork("ours")})
    files = Path("old.txt"), Path("new.txt")
    pair = project.builder("new.txt", ends=files).pair_from(files, [])
    assert [project.install(stack)["fork"] for stack in pair] == ["1 released", "1 ours"]


def test_each_stack_has_its_own_submodule_and_an_empty_one_is_refused(project, tmp_path):
    versions = [commit(tmp_path / "fork", fork(code, "")) for code in ("old", "new")]
    add_submodule(project.folder, tmp_path / "fork", "third")
    git(project.folder / "third", "checkout", versions[0])
    commit(project.folder, {"r.txt": b"-e ./third"})
    git(project.folder / "third", "checkout", versions[1])
    pair = project.since("main", "r.txt")
    assert [project.install(stack)["fork"] for stack in pair] == ["1 old", "1 new"]

    git(project.folder, "submodule", "deinit", "--force", "--all")
    with pytest.raises(Unbuildable, match="third is empty"):
        project.since("main", "r.txt")
