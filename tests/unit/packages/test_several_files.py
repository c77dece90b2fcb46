"""Several files that together are one stack."""

from pathlib import Path

import pytest

from driftbisect.commands.stack_arguments import read_stack, stacks_since
from driftbisect.config import matrix_file
from driftbisect.model import stack_files
from driftbisect.packages import lockfiles
from driftbisect.packages.lockfiles.differences import same_packages
from driftbisect.util.errors import UsageError
from support.git import commit

PROJECT = b"""[project]
name = "ours"
dependencies = ["lib<2"]
optional-dependencies = {train = ["dep==1.0"], docs = ["sphinx"]}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "C + CUDA").mkdir()
    monkeypatch.chdir(folder)
    commit(folder, {"pyproject.toml": PROJECT, "more.txt": b"lib>=1\nother==1.0", "none.txt": b""})
    return folder


def lines(path):
    return sorted(map(str, lockfiles.read(path, "3.11").requirements.values()))


def test_the_lines_of_all_files_count_also_in_a_folder_with_a_plus(folder):
    files = [folder / name for name in ("pyproject.toml[train]", "none.txt", "more.txt")]
    assert lines(stack_files.join(files)) == ["dep==1.0", "lib<2,>=1", "other==1.0"]


def test_two_pins_of_one_package_are_refused(folder):
    (folder / "more.txt").write_text("dep==1.1")
    with pytest.raises(UsageError, match=r"both dep==1\.0 and dep==1\.1"):
        lines(Path("pyproject.toml[train] + more.txt"))


def test_a_revision_holds_for_the_files_after_it(folder):
    (folder / "more.txt").write_text("other==1.1")
    assert "other==1.0" in lines(read_stack("HEAD:pyproject.toml + more.txt").origin)


@pytest.mark.parametrize(
    ("name", "text", "same"),
    [("more.txt", "other==1.1", False), ("new.txt", "dep", False), ("new.txt", "# none", True)],
)
def test_a_cell_sees_a_change_in_any_of_its_files(folder, name, text, same):
    (folder / "new.txt").touch()
    (folder / name).write_text(text)
    cell = '[cells.gate]\ncompare = ["pyproject.toml", "more.txt", "new.txt"]'
    (folder / "version_matrix.toml").write_text(cell)
    old, new = stacks_since("HEAD", matrix_file.load(None).cells["gate"].compare)
    assert old.name == "HEAD:pyproject.toml + more.txt"
    assert same_packages(old.origin, new.origin, "3.11") is same
