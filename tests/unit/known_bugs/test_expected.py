from dataclasses import replace

import pytest

from driftbisect.config import matrix_file
from driftbisect.known_bugs import expected
from driftbisect.known_bugs.expected import KnownFailure
from driftbisect.model.result import Result
from driftbisect.model.stack import Recipe, Stack
from driftbisect.util import paths

IDS = [
    ADAM := "zero[stage2,adam,accum1,ranks2]",
    ADAMW := "zero[stage2,adamw,accum16,ranks2]",
    OFFLOAD := "zero[stage2,adamw,accum16,ranks2,offload]",
    TRAINER := "trainer[zero2_offload.json,lr1.5,ranks2]",
]
STACK = Stack(Recipe(("lib",), "3.11", None), {"lib": "1.0"})


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("accum1", {ADAM}),
        ("zero and ADAM", {ADAM}),
        ("zero", {ADAM, ADAMW, OFFLOAD}),
        ("adamw and accum1", set()),
        ("lr1", set()),
        (ADAMW, {ADAMW}),
        ("zero[stage2,adamw and (ranks2] or ranks4])", {ADAMW}),
        ("ranks2 and not offload", {ADAM, ADAMW}),
        ("trainer and offload", {TRAINER}),
        ("zero[stage2,adam,accum1,ranks and (ranks2] or ranks4])", {ADAM}),
    ],
)
def test_an_entry_names_whole_labels_and_else_parts_that_cut_no_number(expression, named):
    assert expected.cases_named(expression, IDS) == named


def is_known(case, error, *entries):
    common = {"cases": "zero", "versions": ["lib"], "signature": "weights off", "link": ""}
    result = Result(case=case, outcome="mismatch", signature="weights off", error=error)
    known = [KnownFailure(**common | entry) for entry in entries]
    expected.Expectations(known).mark([result], STACK, "cpu", IDS)
    assert result.unexpected != result.known
    return result.known


def test_an_entry_excuses_no_more_when_fewer_cases_are_selected():
    assert is_known(ADAM, 1, {}) and not is_known(TRAINER, 1, {})


@pytest.mark.parametrize(
    ("error", "known"), [(1.28, True), (1.2, True), (0.99, False), (1e3, False), (None, False)]
)
def test_a_failure_of_another_size_is_a_new_failure(error, known):
    assert is_known(ADAM, error, {"error": 1.28}) == known


def test_the_entry_of_the_right_size_wins():
    assert is_known(ADAM, 0.99, {"error": 1.28}, {"error": 1.0}, {"error": 127})


LISTED = "zero[stage2,fp32,sgd,accum4,ranks2]"


@pytest.mark.parametrize(
    ("version", "changes", "label"),
    [
        ("0.18.0", {}, "known"),
        ("0.18.0", {"case": LISTED.replace("ranks2", "ranks8")}, "known"),
        ("0.18.0", {"error": 0.4}, "mismatch"),
        ("0.18.0", {"signature": "loss off"}, "mismatch"),
        ("0.18.0", {"outcome": "pass"}, "pass"),
        ("0.18.3", {}, "mismatch"),
        ("git+https://example.invalid/deepspeed@abc", {}, "mismatch"),
    ],
)
def test_the_bundled_file_expects_a_known_bug_only_as_it_is_listed(version, changes, label):
    fields = {"case": LISTED, "outcome": "mismatch", "signature": "weights off", "error": 0.9}
    result, stack = Result(**fields | changes), replace(STACK, versions={"deepspeed": version})
    matrix_file.load(paths.MATRIX).expectations_of_cells.mark([result], stack, "cpu", [])
    assert result.label == label
