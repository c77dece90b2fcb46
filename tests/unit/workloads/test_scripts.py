import ast
from collections import Counter

import pytest

from driftbisect.model.result import Result
from driftbisect.util import paths
from driftbisect.workloads.checks import scripts, titles
from harness.__main__ import parameters
from harness.runner import catalogue

CHECKS = sorted(paths.CHECKS.glob("*.py"))
# The lines that are left of 150 after the pins and the docstring.
MOST_LINES = 130


@pytest.mark.parametrize(
    "check", [file for file in CHECKS if scripts.has_template(file.stem)], ids=lambda f: f.stem
)
def test_a_template_gives_a_short_program_or_nothing_for_each_case(check):
    adapters, written = ["no_intel_packages", "gloo_backend", "buckets_by_dtype"], Counter()
    for case, entry in catalogue.load([check]).items():
        failure = Result(case=case, outcome="mismatch", signature="weights off", adapters=adapters)
        program = scripts.render(failure, parameters(entry.case))
        ast.parse(program)
        assert len(program.splitlines()) <= MOST_LINES, case
        assert "driftbisect" not in program and "harness" not in program
        written[bool(program)] += 1
    assert written[True]


@pytest.mark.parametrize(
    ("cases", "outcome", "signature", "title"),
    [
        (
            [
                "zero[stage2,fp32,sgd,accum4,ranks2]",
                "zero[stage2,bf16,sgd,accum4,ranks1]",
                "lora[]",
            ],
            "mismatch",
            "weights off",
            "Wrong weight updates in DeepSpeed training (ZeRO-2, gradient accumulation)",
        ),
        (
            ["trainer[zero3.json,fp32,accum1,ranks1]"],
            "crash",
            "KeyError in step",
            "A crash (KeyError in step) in Trainer (ZeRO-3)",
        ),
        (["run"], "mismatch", "metric off", "Changed results in a training job"),
        (["mine[wide_layer]"], "hang", "hang", "A hang in mine (wide layer)"),
    ],
)
def test_a_title_says_what_the_cases_share(cases, outcome, signature, title):
    failure = Result(case=cases[0], outcome=outcome, signature=signature)
    assert titles.title(failure, cases) == title


def test_a_title_names_no_bundled_check_by_its_file():
    for check in CHECKS:
        title = titles.title(Result(case=f"{check.stem}[]", outcome="hang"), [])
        assert check.stem == "evaluation" or title != f"A hang in {check.stem}"
