import pytest

from driftbisect import hardware, keywords
from driftbisect.checks import Checks
from driftbisect.errors import UsageError
from driftbisect.setups import Setup

IDS = ["zero[stage2,fp32]", "zero[stage3,bf16,offload]", "ddp[fp32]"]


@pytest.mark.parametrize(
    ("expression", "chosen"),
    [
        ("", [0, 1, 2]),
        ("FP32", [0, 2]),
        ("zero and not offload", [0]),
        ("ddp or stage3 and bf16", [1, 2]),
        ("not(ddp or stage3)", [0]),
        ("zero[stage2,fp32]", [0]),
        ("it's", []),
    ],
)
def test_expressions_select_as_in_pytest(expression, chosen):
    assert keywords.select(expression, IDS) == [IDS[i] for i in chosen]


@pytest.mark.parametrize("expression", ["zero and", "zero ddp", "(zero", "zero (ddp)", "()"])
def test_a_broken_expression_is_refused(expression):
    with pytest.raises(UsageError, match="Cannot read -k"):
        keywords.select(expression, IDS)


def cases(expression=None, suite=None):
    return list(Checks(Setup(), expression, suite, hardware.detect("cpu"), None).needs)


def test_keywords_choose_from_every_case_unless_a_suite_is_given():
    assert cases("zero[stage2,bf16,adamw,accum1,ranks1") != []
    with pytest.raises(UsageError, match="no case of the quick suite"):
        cases("zero[stage2,bf16,adamw,accum1,ranks1", "quick")


def test_quick_holds_the_whole_two_rank_grid():
    quick = cases()
    assert sum(case.startswith("zero") and case.endswith("accum4,ranks2]") for case in quick) == 24
    assert "zero[stage2,bf16,adamw,accum4,ranks2,offload]" in quick
    assert set(quick) < set(cases(suite="full"))
