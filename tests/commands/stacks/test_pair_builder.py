"""The two stacks that blame and compare start from."""

from datetime import datetime, timezone
from pathlib import Path

import pytest

from driftbisect.model.stack import changes, unbuilt_changes
from driftbisect.packages import sources
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import UsageError
from support.index import source_tree, wheel


@pytest.fixture(autouse=True)
def releases(index):
    index.series("dep", [0, 1, 2, 3])
    index.series("lib", [0, 1, 2, 3], requires=["dep"])


def test_files_that_differ_only_in_their_index_install_different_files(project, index, extra):
    extra.add("lib", "1.0", "theirs", "2024-02-01", requires=["dep"])
    index.mirror_to(extra, "setuptools", "dep")
    pair = project.ends("lib==1.0", f"-i {extra.url}/simple\nlib==1.0")
    assert changed_packages(pair) == {"lib"}
    assert [project.install(stack)["lib"] for stack in pair] == ["1.0 VALUE = 0", "1.0 theirs"]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("dep==1.0", "dep==1.2", "1.0 -> 1.2"),
        ("dep<1.1", "", "1.0 -> 1.3"),
        ("", "dep<1.2", "1.3 -> 1.1"),
    ],
)
def test_files_that_differ_only_in_a_constraint_give_different_stacks(project, old, new, change):
    project.write("old-limits.txt", old)
    project.write("new-limits.txt", new)
    pair = project.ends("-c old-limits.txt\nlib==1.3", "-c new-limits.txt\nlib==1.3")
    assert changes(*pair) == [f"dep {change}"]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [("dep<1.2", "dep<1.3", "1.1 -> 1.2"), ("dep==1.0", "dep>=1.0", "1.0 -> 1.3")],
)
def test_a_wider_range_is_a_change_however_old_the_pins_are(project, old, new, change):
    assert changes(*project.ends(f"lib==1.0\n{old}", f"lib==1.0\n{new}")) == [f"dep {change}"]


def test_a_wheel_of_ones_own_can_be_blamed_and_what_is_absent_is_named(project):
    for folder in ("a", "b"):
        built = wheel("mine", "1", {"mine/__init__.py": folder})
        project.write(f"{folder}/mine-1-py3-none-any.whl", "").write_bytes(built)
    lines = "{}/mine-1-py3-none-any.whl\nmkl @ file:///croot/mkl_1/work"
    pair = project.ends(lines.format("a"), lines.format("b"))
    assert [project.install(stack)["mine"] for stack in pair] == ["1 a", "1 b"]
    assert "left out and never blamed: mkl" in project.notes


@pytest.mark.parametrize(
    ("old", "new", "versions"),
    [
        ("dep==1.0", "dep==1.3", ["1.0", "1.0"]),
        ("dep==1.0", "dep==1.3\nlib==1.2", ["1.2", "1.2"]),
        ("dep==1.0\nlib==1.0", "dep==1.3", ["1.0", "1.0"]),
    ],
)
def test_what_the_workload_needs_is_added_alike_to_both_stacks(project, old, new, versions):
    pair = project.ends(old, new, ["lib"], add_missing=True)
    assert [stack.versions["lib"] for stack in pair] == versions
    assert changes(*pair) == ["dep 1.0 -> 1.3"]
    assert f"Added for the workload: lib=={versions[0]} to" in project.notes


def test_an_added_package_that_cannot_be_alike_is_named(project, index):
    index.add("tool", "1.0", requires=["dep<1.2"])
    index.add("tool", "2.0", requires=["dep>=1.2"])
    pair = project.ends("dep==1.0", "dep==1.3", ["tool"], add_missing=True)
    assert changes(*pair) == ["dep 1.0 -> 1.3", "tool 1.0 -> 2.0"]
    assert "no one version fits both stacks: tool" in project.notes


def test_a_stack_says_what_it_holds_and_goes_by_its_name(project):
    file, date = project.write("a.txt", "lib==1.0"), datetime(2024, 3, 1, tzinfo=timezone.utc)
    builder = project.builder(None, "dep", ends=[file])
    assert builder.packages_of((file, date)) == ({"lib", "dep", "setuptools"}, {"dep"})
    with pytest.raises(UsageError, match=r"main:b\.txt: lib has no release 9"):
        builder.pair_from((file, StackSource("main:b.txt", project.write("b.txt", "lib==9"))), [])


@pytest.mark.parametrize("line", ["-f wheels", "--extra-index-url EXTRA"])
def test_variables_stand_for_the_places_that_the_files_name(project, extra, monkeypatch, line):
    built = wheel("private", "1.0", {"private/__init__.py": ""})
    project.write("wheels/private-1.0-py3-none-any.whl", "").write_bytes(built)
    extra.add("private", "1.0")
    plain = project.write("old.txt", "lib==1.0")
    assert project.builder(ends=[plain]).sources.variables_for_files() == {}

    new = project.write("new.txt", f"{line}\nprivate".replace("EXTRA", f"{extra.url}/simple"))
    for name, value in project.builder(ends=[plain, new]).sources.variables_for_files().items():
        monkeypatch.setenv(name, value)
    stack = project.builder().for_pins(["private==1.0", "lib==1.0"], [])
    assert stack.versions.keys() == {"private", "lib", "dep"}


def test_a_project_that_hides_its_requirements_is_built_to_learn_them(project):
    for folder, need in [("a", "dep==1.0"), ("b", "dep==1.2")]:
        for name, content in source_tree("mine", "1", wheel("mine", "1", {}, [need])).items():
            project.write(f"{folder}/{name}", "").write_bytes(content)
    assert changes(*project.ends("./a", "./b"), but="mine") == ["dep 1.0 -> 1.2"]


def test_what_is_alike_on_both_stacks_is_said_once(project):
    project.ends("lib==1.0", "lib==1.3", ["numpy"], add_missing=True)
    assert project.notes.splitlines() == [
        "Added for the workload: numpy==1.0 to both stacks",
        "Pinned by neither file, held alike, and so as of 2024-02-01: dep==1.0",
    ]


def test_locks_from_another_index_are_compared_again_while_it_is_down(project, index, extra):
    index.mirror_to(extra, "lib", "dep")
    for name in ("dep", "lib"):
        text = f'[project]\nname = "a"\nversion = "0"\ndependencies = ["{name}"]'
        project.write(f"{name}/pyproject.toml", text)
        project.uv("lock", "--project", name, "--default-index", f"{extra.url}/simple")
    ends = Path("dep/uv.lock"), Path("lib/uv.lock")
    for status in (200, 503):
        index.status = extra.status = status
        sources._remote.cache_clear()
        assert changes(*project.builder(ends=ends).pair_from(ends, [])) == ["lib absent -> 1.3"]


@pytest.mark.parametrize(
    ("old", "new", "unbuilt"),
    [
        ("lib==1.0+cu118", "lib==1.0+cu121", {"lib": ("1.0+cu118", "1.0+cu121")}),
        ("lib==1.0", "lib==1.0+cu121", {"lib": ("1.0", "1.0+cu121")}),
        ("lib==1.0+cu121", "lib==1.1+cu121", {}),
        ("mkl @ file:///croot/1", "mkl @ file:///croot/2", {"mkl": ("/croot/1", "/croot/2")}),
        ("mkl @ file:///croot/1", "mkl @ file:///croot/1\nlib", {}),
        ("apt===1ubuntu1", "apt===1ubuntu2", {"apt": ("1ubuntu1", "1ubuntu2")}),
    ],
)
def test_a_change_that_neither_stack_has_is_known(project, old, new, unbuilt):
    assert unbuilt_changes(project.ends(f"dep==1.0\n{old}", f"dep==1.0\n{new}")) == unbuilt


def test_a_change_that_an_option_overrules_is_known(project):
    files = project.write("old.txt", "lib==1.0"), project.write("new.txt", "lib==1.1")
    pair = project.builder(None, "lib==1.3", ends=files).pair_from(files, [])
    assert (changes(*pair), unbuilt_changes(pair)) == ([], {"lib": ("1.0", "1.1")})


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("first<=1.2", "first<=1.0", "first 1.2 -> 1.0"),
        ("first==1.2", "first==1.0", "first 1.2 -> 1.0"),
        ("first>=1.0", "first==1.0", "first 1.2 -> 1.0"),
        ("first<1.1", "first<1.2", "first 1.0 -> 1.1"),
    ],
)
def test_only_the_changed_line_shows_whichever_way_it_moves(project, index, old, new, change):
    index.series("first", [0, 1, 2])
    index.series("second", [0, 1, 2])
    pair = project.ends(f"{old}\nsecond", f"{new}\nsecond")
    assert (changes(*pair), pair[0].versions["second"]) == ([change], "1.2")


def test_an_old_pin_does_not_hold_a_package_below_its_cap(project, index):
    index.series("first", [0])
    index.series("second", [0, 1, 2])
    pair = project.ends(*["first==1.0\nsecond<=1.1"] * 2)
    assert pair[0].versions["second"] == "1.1"


def test_a_cap_on_a_library_dates_the_stack_and_one_on_another_package_does_not(project, index):
    for name in ("peft", "other", "open"):
        index.series(name, [0, 1, 2])
    assert project.ends(*["peft<1.2\nopen"] * 2)[0].versions["open"] == "1.1"
    assert project.ends(*["other<1.2\nopen"] * 2)[0].versions["open"] == "1.2"
