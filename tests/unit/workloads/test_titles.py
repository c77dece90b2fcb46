import pytest

from driftbisect.machine import hardware
from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import Result
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks


@pytest.fixture(scope="module")
def checks():
    return Checks(CheckOptions(suite="full"), ProjectChecks(), hardware.detect("cpu"), None)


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
            ["zero[zero3.json,fp32,accum4,ranks2]", "zero[zero3.json,bf16,accum1,ranks1]"],
            "crash",
            "KeyError in step",
            "A crash (KeyError in step) in DeepSpeed training (ZeRO-3)",
        ),
        (
            ["trainer[zero2.json,accum2,rows12,ranks2]", "trainer[plain]"],
            "mismatch",
            "rows_seen off",
            "Wrong rows in Trainer",
        ),
    ],
)
def test_a_title_says_what_the_cases_share(checks, cases, outcome, signature, title):
    passed = Result(case=cases[0], outcome="pass")
    failed = Result(case=cases[0], outcome=outcome, signature=signature)
    failed.wording = checks.cases[cases[0]].wording
    for kind, (before, after) in {"regression": (passed, failed), "fix": (failed, passed)}.items():
        changes = [Change(before=before, after=after)]
        finding = Finding(name="lib", kind=kind, cases=cases, changes=changes)
        assert Finding.model_validate_json(finding.model_dump_json()).title == title
