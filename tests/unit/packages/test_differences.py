"""The gate runs nothing if two files declare the same, so that must be true whenever it is said."""

from pathlib import Path

import pytest

from driftbisect.packages import checkouts, lockfiles
from driftbisect.packages.lockfiles.differences import beside_the_packages, same_packages
from support.git import add_submodule, commit, git

PYLOCK = """
lock-version = "1.0"
created-by = "tests"
requires-python = "<3.9"
[[packages]]
name = "a"
version = "1"
sdist = { url = "https://example.com/a-1.tar.gz", hashes = { sha256 = "00" } }
"""
LINES = "lib\ndep==1.0\n-f wheels\n-e ./fork\n-e .\n-c https://example.invalid/c.txt"
BASE = {
    ".gitignore": "*.so\nignored",
    ".python-version": "3.12",
    "deps/train.txt": LINES,
    "pyproject.toml": '[project]\nname = "ours"',
    "ours.py": "",
    "fork/pyproject.toml": '[project]\nname = "fork"\ndependencies = ["inner"]\n'
    '[tool.uv.sources]\ninner = { path = "../inner" }',
    "fork/fork.py": "",
    "inner/setup.py": "",
    "inner/inner.py": "",
    "wheels/dep-1.0-py3-none-any.whl": "",
}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    return folder


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def since_main(name):
    return checkouts.file_at("main", name), Path(name)


@pytest.mark.parametrize(
    ("edits", "same"),
    [
        ({}, True),
        ({"deps/train.txt": "# tidied\n" + LINES.replace("dep==", "Dep == ")}, True),
        ({"ours.py": "the job's own code"}, True),
        ({"fork/built.so": ""}, True),
        ({"deps/train.txt": f"{LINES}\nold==1; python_version < '3.12'"}, True),
        ({"deps/train.txt": f"{LINES}\nnew==1; python_version >= '3.12'"}, False),
        ({"deps/train.txt": LINES.replace("1.0", "1.1")}, False),
        ({"deps/train.txt": LINES.replace("1.0", "1.0 --hash=sha256:00")}, False),
        ({"deps/train.txt": LINES.replace("-f wheels", "")}, False),
        ({"deps/train.txt": LINES.replace("c.txt", "d.txt")}, False),
        ({".python-version": "3.13"}, False),
        ({".python-version": "3.12.5"}, False),
        ({"pyproject.toml": '[project]\nname = "ours"\ndependencies = ["more"]'}, False),
        ({"fork/fork.py": "edited"}, False),
        ({"fork/new.py": ""}, False),
        ({"inner/inner.py": "edited"}, False),
        ({"wheels/dep-1.0-py3-none-any.whl": "built again"}, False),
    ],
)
def test_what_counts_as_a_change_since_a_revision(repository, edits, same):
    write(BASE)
    commit(repository)
    write(edits)
    assert same_packages(*since_main("deps/train.txt")) == same


@pytest.mark.parametrize("path", ["./ignored", "../beside"])
def test_what_git_does_not_hold_is_the_same_at_every_revision(repository, path):
    write({".gitignore": "ignored", f"{path}/setup.py": "", "r.txt": path})
    commit(repository)
    (local,) = lockfiles.read(since_main("r.txt")[0]).local
    assert local.path == Path(path).resolve()


@pytest.mark.parametrize("line", ["./fork", "fork @ FOLDER/fork", "./link"])
def test_a_revisions_package_has_that_revisions_content(repository, line):
    Path("link").symlink_to("fork")
    write(
        {
            "fork/setup.py": "",
            "fork/data.bin": "old",
            "r.txt": line.replace("FOLDER", repository.as_uri()),
        }
    )
    commit(repository)
    write({"fork/data.bin": "new"})
    found = [lockfiles.read(file).local[0].path / "data.bin" for file in since_main("r.txt")]
    assert [file.read_text() for file in found] == ["old", "new"]


@pytest.mark.parametrize(
    ("old", "new", "python"),
    [
        ("b==1\na==1; python_version == '3.9'", "b==1\na==2; python_version == '3.9'", None),
        ("a==1; python_version == '3.9'", "a==2; python_version == '3.9'", "3.12"),
        (PYLOCK, PYLOCK.replace('"1"', '"2"').replace("a-1", "a-2"), None),
        (PYLOCK, PYLOCK.replace('"1"', '"2"').replace("a-1", "a-2"), "3.12"),
    ],
)
def test_a_python_that_does_not_suit_the_files_hides_no_change(old, new, python):
    write({"old": old, "new": new})
    assert not same_packages(Path("old"), Path("new"), python)


@pytest.mark.parametrize(
    ("line", "file", "is_checked_out", "same", "unbuilt"),
    [
        ("-e ./third/ds", "ds.py", True, False, set()),
        ("-e ./third/ds", "ds.py", False, False, {"ds"}),
        ("lib", "ds.py", True, False, {"ds"}),
        ("lib", "theme.css", True, True, set()),
    ],
)
def test_a_submodule_that_moves(repository, tmp_path, line, file, is_checked_out, same, unbuilt):
    versions = [
        commit(tmp_path / "ds", {"setup.py" if "-e" in line else "a": b"", file: text})
        for text in (b"1", b"2")
    ]
    add_submodule(repository, tmp_path / "ds", "third/ds")
    git(repository / "third/ds", "checkout", versions[0])
    commit(repository, {"r.txt": line.encode()})
    git(repository, "switch", "--create", "upgrade")
    git(repository / "third/ds", "checkout", versions[1])
    commit(repository)
    if not is_checked_out:
        git(repository, "submodule", "deinit", "--all")
    files = since_main("r.txt")
    assert same_packages(*files) == same
    assert beside_the_packages(*map(lockfiles.read, files)).keys() == unbuilt
