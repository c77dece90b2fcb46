import pytest

from driftbisect.model.result import Result
from driftbisect.util import paths
from driftbisect.workloads.checks import titles

CHECKS = sorted(paths.CHECKS.glob("*.py"))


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
