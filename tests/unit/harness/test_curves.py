import math
import random

import pytest

from harness import Trace
from harness.judging import curves


def run(seed, change=lambda step, loss: loss):
    dice, trace = random.Random(seed), Trace()
    for step in range(40):
        trace.record("loss", change(step, 1 + 3 * math.exp(-step / 10) + dice.gauss(0, 0.05)))
    trace.record("samples_per_second", 1)
    trace.record("peak_memory", 1)
    return trace


@pytest.mark.parametrize(
    ("subject", "signature"),
    [
        (run(0), ""),
        (run(7), ""),
        (run(0, lambda step, loss: loss + 0.3 * (step >= 30)), "loss off"),
        (run(0, lambda step, loss: math.nan if step == 5 else loss), "loss not finite"),
    ],
)
def test_a_curve_may_stray_as_far_as_another_seeds(subject, signature):
    verdict = curves.judge(subject, [run(seed) for seed in range(3)])
    assert (verdict.outcome, verdict.signature) == ("mismatch" if signature else "pass", signature)


def test_seeds_that_differ_widely_prove_nothing():
    verdict = curves.judge(run(0), [run(0), run(1, lambda _, loss: 1.2 * loss)])
    assert verdict.outcome == "skip"
