"""What check files, and the outer tool, rely on."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness import libraries

CHECKS = Path(harness.__file__).parents[1]
HEADER = """
from dataclasses import dataclass
from harness import Case, Reads
"""


@pytest.fixture
def listing(tmp_path):
    """Ask the harness for the cases of some files, with no packages installed."""

    def ask(*files, **configs):
        bundled = {f.name: json.loads(f.read_text()) for f in CHECKS.parent.glob("ds_configs/*")}
        settings = {"configs": {"deepspeed": bundled, **configs}}
        request = {"settings": settings, "folders": [], "files": list(map(str, files))}
        (tmp_path / "request.json").write_text(json.dumps(request))
        command = [sys.executable, "-S", "-m", "harness", tmp_path / "request.json"]
        env = {**os.environ, "PYTHONPATH": str(CHECKS)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    return ask


def test_the_deepspeed_helpers_import_under_their_short_names():
    from harness.ds_config import for_stage
    from harness.engines import start

    assert (for_stage, start) == (harness.ds_config.for_stage, harness.engines.start)
    assert harness.ds_config.read("zero2.json")["zero_optimization"]["stage"] == 2


def test_the_runner_names_no_library_but_torch():
    others = "|".join(libraries.registry().keys() - {"torch"})
    for file in (CHECKS / "harness" / "runner").glob("*.py"):
        assert not re.findall(rf"{others}|\bDS_|\bHF_", file.read_text(), re.I), file


def test_each_bundled_library_is_imported_before_those_that_import_it():
    order = "numpy torch bitsandbytes deepspeed torchdata accelerate transformers"
    order += " liger-kernel peft datasets trl"
    assert " ".join(libraries.registry()) == order


def test_libraries_are_imported_in_the_registrys_order_and_then_the_others():
    needed = libraries.needed(["markdown-it", "transformers", "no-such-module", "torch"])
    assert [(library.name, library.modules[:1]) for library in needed] == [
        ("numpy", ("numpy",)),
        ("torch", ("torch",)),
        ("transformers", ("transformers.modeling_utils",)),
        ("markdown-it", ("markdown_it",)),
        ("no-such-module", ()),
    ]


def test_every_bundled_case_has_a_title_and_declares_what_it_reads(listing):
    launch = {"launch.yaml": {"mixed_precision": "no", "deepspeed_config": {}}}
    cases = listing(*CHECKS.glob("*.py"), accelerate=launch)
    assert [name for name, case in cases.items() if not case["declared"]] == []
    for name, expected in {
        "zero[stage2,fp32,sgd,accum4,ranks2]": ([], False),
        "zero[zero3.json,fp32,accum4,ranks2]": (["zero3.json"], False),
        "trainer[zero2.json,accum2,rows12,ranks2]": (["zero2.json"], False),
        "accelerator[launch.yaml,fp32,accum4,ranks2]": (["launch.yaml"], False),
        "convergence[stage1,fp32,ranks2]": (["zero1.json"], True),
    }.items():
        assert (cases[name]["configs"], cases[name]["training_run"]) == expected
    subjects = {name.partition("[")[0]: case["wording"]["subject"] for name, case in cases.items()}
    assert [check for check in subjects if subjects[check] == check] == ["evaluation"]


def test_a_declaration_is_not_inherited(listing, tmp_path):
    (tmp_path / "mine.py").write_text(f"""{HEADER}
@dataclass(frozen=True)
class Parent(Case):
    name: str
    reads = Reads()

class Child(Parent): pass

FULL = [Parent("a"), Child("b")]
""")
    cases = listing(tmp_path / "mine.py")
    assert (cases["mine[a]"]["declared"], cases["mine[b]"]["declared"]) == (True, False)


def test_two_different_cases_cannot_share_an_id(listing, tmp_path):
    source = f"""{HEADER}
@dataclass(frozen=True)
class Pair(Case):
    first: str = ""
    second: str = ""

FULL = [Pair(first="a"), Pair(%s="a")]
"""
    (tmp_path / "mine.py").write_text(source % "first")
    assert list(listing(tmp_path / "mine.py")) == ["mine[a]"]
    (tmp_path / "mine.py").write_text(source % "second")
    assert "two different cases with the id mine[a]" in listing(tmp_path / "mine.py")
