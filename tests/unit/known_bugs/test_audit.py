"""What audit finds, rules out and does not judge, against a small list of bugs."""

from datetime import date
from pathlib import Path

import pytest

from driftbisect.known_bugs import declared_releases
from driftbisect.known_bugs.audit import Audit
from driftbisect.known_bugs.bug_list import Bug, BugList
from driftbisect.util.errors import UsageError

DAYS = {str(month): date(2024, month, 1) for month in range(1, 6)}


def bug(package, bad, good):
    return Bug(package=package, summary="", bad=list(bad), good=list(good), cases=[])


# lib 1 and 5 are free of bugs, and 4 was not measured for "long".
KNOWN = BugList(
    format=1,
    releases={"lib": DAYS, "top": DAYS},
    requires={"top": ["lib"]},
    bugs={
        "short": bug("lib", "22", "13"),
        "long": bug("lib", "23", "15"),
        "other": bug("top", "22", "13"),
    },
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def about_lib(declared, counts=lambda name, bug: True):
    """Return the bugs that were found, and why the rest was not judged."""
    if "lib" not in declared.packages:
        return "absent"
    answer = Audit(KNOWN, counts).of("lib", declared.packages["lib"])
    return answer.bugs, answer.not_judged and answer.not_judged.reason


def read(text, name="requirements.txt", python=None, used=()):
    Path(name).write_text(text)
    return declared_releases.in_file(Path(name), python, used, KNOWN)


def pylock(*packages, head=""):
    text = f"lock-version = '1.0'\ncreated-by = 'test'\n{head}\n"
    for name, version, *marker in packages:
        text += f"[[packages]]\nname = '{name}'\nversion = '{version}'\n"
        text += "".join(f"marker = '{each}'\n" for each in marker)
        url = f"https://example.invalid/{name}-{version}-py3-none-any.whl"
        text += f"wheels = [{{ url = '{url}', hashes.sha256 = '0' }}]\n"
    return read(text, "pylock.toml")


@pytest.mark.parametrize(
    ("line", "bugs", "reason"),
    [
        ("lib==1", [], None),
        ("LIB==5+cu121", [], None),
        ("lib==2+cu121", ["short", "long"], None),
        ("lib==3", ["long"], None),
        ("lib==4", [], "on whose release some bugs were not measured"),
        ("lib==6", [], "newer than the list, which ends at 5"),
        ("lib==0.9", [], "older than the list, which starts at 1"),
        ("lib==5+a1b2c3d", [], "built between two releases"),
        ("lib==3rc1", ["long"], "built between two releases"),
        ("lib>=2", [], "not pinned"),
        ("lib<4", ["long"], "not pinned"),
        ("lib>5", [], "with no release that the list knows"),
        ("lib @ git+https://example.invalid/lib@abc", [], "from a commit or a file"),
        ("lib @ ./fork", [], "installed from a local path"),
        ("top==1", [], "in use, but with no release in the file"),
        ("six==1", [], "not in the file, which need not list all that is installed"),
        (
            "six\nlib==2; sys_platform == 'plan9'",
            [],
            "not in the file, which need not list all that is installed",
        ),
    ],
)
def test_only_a_measured_release_is_free_of_bugs(line, bugs, reason):
    assert about_lib(read(line)) == (bugs, reason)


@pytest.mark.parametrize(
    ("line", "used", "expected"),
    [
        ("six", [], ([], "only constrained, and so perhaps not installed")),
        ("lib", [], (["long"], None)),
        ("top", [], (["long"], None)),
        ("six", ["lib"], (["long"], None)),
    ],
)
def test_a_constraint_counts_where_its_package_is_installed(line, used, expected):
    Path("shared.txt").write_text("lib==3")
    assert about_lib(read(f"-c shared.txt\n{line}", used=used)) == expected


def test_an_override_takes_the_place_of_the_requirement():
    project = "[project]\nname = 'a'\ndependencies = ['lib==1']\n"
    declared = read(f"{project}[tool.uv]\noverride-dependencies = ['lib==3']", "pyproject.toml")
    assert about_lib(declared) == (["long"], None)


FORKED = "lib==2; python_version < '3.12'\nlib==3; python_version >= '3.12'"


@pytest.mark.parametrize(("python", "bugs"), [("3.10", ["short", "long"]), ("3.13", ["long"])])
def test_markers_are_read_for_the_stacks_python(python, bugs):
    assert about_lib(read(FORKED, python=python)) == (bugs, None)
    Path(".python-version").write_text(python)
    assert about_lib(read(FORKED, "other.txt")) == (bugs, None)


def test_with_no_python_only_the_bugs_of_both_releases_are_found():
    assert about_lib(read(FORKED)) == (["long"], "whose release depends on the Python")


def test_a_file_whose_every_line_is_for_one_python_is_read_for_that():
    assert about_lib(read("lib==3; python_version == '3.13'")) == (["long"], None)
    assert about_lib(pylock(("lib", 3), head="requires-python = '==3.9.*'")) == (["long"], None)


def test_a_file_that_cannot_be_read_is_refused():
    with pytest.raises(UsageError, match="is not a requirement"):
        read("lib=3")


def test_a_package_is_absent_only_if_a_lock_file_has_no_trace_of_it():
    assert "top" not in pylock(("lib", 1)).packages
    elsewhere = pylock(("top", 1), ("lib", 2, 'sys_platform == "plan9"'))
    assert about_lib(elsewhere) == ([], "locked only for other extras, Pythons or platforms")


def test_a_lock_file_with_nothing_of_the_list_is_not_called_free_of_bugs():
    reason = "not in the stack, which has none that the list covers"
    assert about_lib(pylock(("six", 1))) == ([], reason)


def test_an_installed_package_with_no_valid_version_is_not_absent():
    info = Path("env/lib/python3.12/site-packages/lib-0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: lib\nVersion: 2.0-ubuntu1~x\n")
    (info.parent / "top-1.dist-info").mkdir()
    (info.parent / "top-1.dist-info" / "METADATA").write_text("Name: top\nVersion: 1\n")
    declared = declared_releases.in_file(Path("env"), None, [], KNOWN)
    assert about_lib(declared) == ([], "installed, but not as a release")


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        (date(2023, 1, 1), ([], "whose listed releases start later")),
        (date(2024, 1, 15), ([], None)),
        (date(2024, 3, 15), (["long"], None)),
        (date(2025, 1, 1), ([], "whose releases after 2024-05-01 are not listed")),
    ],
)
def test_a_date_stands_for_the_releases_that_were_newest_then(day, expected):
    assert about_lib(declared_releases.at_date(day, KNOWN)) == expected


def test_a_package_none_of_whose_bugs_count_needs_no_release():
    assert about_lib(read("six"), counts=lambda name, bug: False) == ([], None)
