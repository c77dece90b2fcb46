"""Packages that a stack goes without."""

from pathlib import Path

import pytest

from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import changes, unbuilt_changes, upgrade_changes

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


def test_a_package_locked_alike_is_unchanged_though_only_one_stack_needs_it(project):
    table = '[project]\nname = "ours"\nversion = "1"\ndependencies = ["heavy", {}]'
    for side, more in {"old": '"lib==1.0"', "new": '"lib==1.1", "dep"'}.items():
        project.write(f"{side}/pyproject.toml", table.format(more))
        project.uv("lock", "--python", project.python, "--project", side)
    project.without = ("heavy",)
    ends = Path("old/uv.lock"), Path("new/uv.lock")
    pair = project.builder(ends=ends).pair_from(ends, [])
    assert ["dep" in stack.versions for stack in pair] == [False, True]
    assert upgrade_changes(pair) == {"lib": ("1.0", "1.1")}


def test_flash_attn_is_left_out_on_a_cpu_alone(project, index):
    index.add("flash-attn", "2.0", build=FAILS)
    pair = project.ends("flash-attn==2.0\nlib==1.0", "flash-attn==2.0\nlib==1.1")
    assert (changes(*pair), unbuilt_changes(pair)) == (["lib 1.0 -> 1.1"], {})
    assert "no GPU: flash-attn" in project.notes

    index.series("xformers", [0])
    project.hardware = Hardware("cuda", "", "")
    assert "xformers" in project.ends("xformers==1.0", "xformers==1.0")[0].versions


def test_what_another_package_requires_is_left_out_unbuilt_and_named(project, index):
    index.add("flash-attn", "2.0", build=FAILS)
    index.add("user", "1.0", date="2024-02-01")
    index.add("user", "1.1", date="2024-02-02", requires=["flash-attn==2.0"])
    for _ in ("asks uv", "uses the stored answer"):
        pair = project.ends("user==1.0", "user==1.1")
        assert sorted(pair[1].versions) == ["setuptools", "user"]
        assert unbuilt_changes(pair) == {"flash-attn": ("absent", "any")}
    assert "no GPU: flash-attn" in project.notes


@pytest.mark.parametrize(
    "sources", [{"csrc/kernel.cu": b""}, {"setup.py": b"import torch.utils.cpp_extension"}]
)
def test_a_source_release_with_an_extension_is_known_by_its_files(project, index, sources):
    for version in ("1.0", "1.1"):
        index.add("fused", version, build=FAILS, sources=sources)
    index.add("plain", "1.0", build="")
    pair = project.ends("fused==1.0\nplain", "fused>=1.1\nplain")
    assert sorted(pair[1].versions) == ["plain", "setuptools"]
    assert unbuilt_changes(pair) == {"fused": ("1.0", ">=1.1")}
    assert "have to be compiled: fused" in project.notes


def test_an_extension_that_another_package_requires_goes_unless_it_is_asked_for(project, index):
    index.add("fused", "1.0", build="", sources={"kernel.cu": b""})
    index.series("user", [0], requires=["fused"])
    project.write("stack.txt", "user")
    assert "fused" not in project.stack("stack.txt").versions
    assert "have to be compiled: fused" in project.notes
    assert "fused" in project.builder("stack.txt", "fused").for_pins([], []).versions


def test_a_cpu_gets_torchs_cpu_build_where_the_index_has_one(project, index):
    index.add("nvidia-cublas-cu12", "12.4")
    for version in ("2.5.1", "2.6.0"):
        index.add("torch", version, requires=["nvidia-cublas-cu12"])
    index.add("torch", "2.5.1+cpu")
    index.add("torch", "2.5.1+cu124", requires=["nvidia-cublas-cu12"])
    files = [f"torch=={version}\nnvidia-cublas-cu12==12.4" for version in ("2.5.1+cu124", "2.6.0")]
    old, new = project.ends(*files)
    assert old.without("setuptools").versions == {"torch": "2.5.1+cpu"}
    assert old.brought_by == {"nvidia-cublas-cu12": {"torch"}}
    assert new.without("setuptools").versions == {"torch": "2.6.0", "nvidia-cublas-cu12": "12.4"}

    project.hardware = Hardware("cuda", "", "")
    assert project.ends(*files)[0].versions["torch"] == "2.5.1+cu124"
