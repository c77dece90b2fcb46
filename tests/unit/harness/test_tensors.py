import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Trace
from harness.judging.tensors import compare

START = {"big": np.ones(1000), "small": np.ones(10)}


def trace(scale=1.0, small=1.0, steps=3, loss=1.0):
    made = Trace()
    made.origin("weights", START)
    for step in range(1, steps + 1):
        move = 0.01 * step * scale
        made.record("weights", {"big": START["big"] + move, "small": START["small"] + move * small})
        made.record("loss", loss)
    return made


def judge(*subjects, control=1.0, dtype="fp32"):
    return compare(trace(), trace(control), subjects, dtype)


@given(st.floats(1e-4, 0.03))
def test_the_limit_follows_the_controls_error(noise):
    assert judge(trace(1 + 2.5 * noise), control=1 + noise).outcome == "pass"
    assert judge(trace(1 + 3.5 * noise), control=1 + noise).outcome == "mismatch"


def test_a_scale_error_is_named_with_its_ratio_and_step():
    verdict = judge(trace(1.1))
    assert (verdict.signature, verdict.error) == ("weights off", pytest.approx(0.1))
    assert "from step 1; moved 1.1 times" in verdict.message


def test_one_small_wrong_tensor_does_not_hide_in_the_total():
    verdict = judge(trace(small=1.2), control=1.01, dtype="bf16")
    assert verdict.outcome == "mismatch"
    assert verdict.error > verdict.limit
    assert "1 of 2 tensors, most of all small" in verdict.message


def test_a_mismatch_gives_the_error_of_each_quantity_that_is_off_if_all_have_one():
    assert judge(trace(1.1), trace(1.2)).errors == pytest.approx({"weights": 0.2})
    assert judge(trace(1.1, loss=1.5)).errors == pytest.approx({"weights": 0.1, "loss": 0.5})
    assert judge(trace(1.1, loss=np.nan)).errors == {}


def test_every_rank_is_judged():
    assert "on rank 1" in judge(trace(), trace(2.0)).message


def test_a_wrong_loss_fails_though_the_weights_are_right():
    assert judge(trace(loss=2.0)).signature == "loss off"


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_never_passes(value):
    assert judge(trace(value)).signature == "weights not finite"


@pytest.mark.parametrize("subject", [Trace(), trace(steps=2)])
def test_missing_results_never_pass(subject):
    assert judge(subject).outcome == "mismatch"


def test_a_limit_too_wide_to_mean_anything_is_a_skip():
    verdict = judge(trace(1.2), control=1.2, dtype="bf16")
    assert verdict.outcome == "skip"
    assert "the dtype is the cause: in bf16" in verdict.message
