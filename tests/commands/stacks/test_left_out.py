"""Packages that a stack goes without."""

import pytest

from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import changes, unbuilt_changes

FAILS = "raise SystemExit('it was built')"


@pytest.fixture(autouse=True)
def releases(index):
    index.series("dep", [0, 1])
    index.series("shared", [0])
    index.series("heavy", [0, 1], requires=["dep", "shared"])
    index.series("lib", [0, 1], requires=["shared"])


def test_without_leaves_out_a_package_whatever_requires_it(project, index):
    index.series("user", [0], requires=["heavy", "unpublished"])
    project.without = ("heavy", "unpublished")
    pair = project.ends("user\nlib==1.0\nheavy==1.0", "user\nlib==1.0\nheavy==1.1")
    assert sorted(pair[1].versions) == ["lib", "setuptools", "shared", "user"]
    assert unbuilt_changes(pair) == {"heavy": ("1.0", "1.1")}
    assert "Left out, as asked: heavy" in project.notes


def test_a_lock_file_also_loses_what_only_that_package_brings(project):
    table = '[project]\nname = "ours"\nversion = "1"\ndependencies = ["heavy", "lib"]'
    project.write("pyproject.toml", table)
    project.uv("lock", "--python", project.python)
    project.without = ("heavy",)
    assert sorted(project.stack("uv.lock").versions) == ["lib", "setuptools", "shared"]


def test_flash_attn_is_left_out_on_a_cpu_alone(project, index):
    index.add("flash-attn", "2.0", build=FAILS)
    pair = project.ends("flash-attn==2.0\nlib==1.0", "flash-attn==2.0\nlib==1.1")
    assert (changes(*pair), unbuilt_changes(pair)) == (["lib 1.0 -> 1.1"], {})
    assert "no GPU: flash-attn" in project.notes

    index.series("xformers", [0])
    project.hardware = Hardware("cuda", "", "")
    assert "xformers" in project.ends("xformers==1.0", "xformers==1.0")[0].versions
