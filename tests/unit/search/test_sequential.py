import math
import random
from collections import Counter

import pytest

from driftbisect.search.sequential import Ratio, decide, level_of

LIMIT, MOST = 0.1, 50


def turns(true_ratio, noise, rng):
    """The ratio after each turn. One turn in twenty is three times as noisy."""
    total = squares = 0.0
    for number in range(1, MOST + 1):
        value = math.log(true_ratio) + rng.gauss(0, noise) * (3 if rng.random() < 0.05 else 1)
        total, squares = total + value, squares + value**2
        if number > 1:
            variance = max(squares - total**2 / number, 0) / (number - 1)
            yield Ratio(number, total / number, math.sqrt(variance))


def decisions(true_ratio, noise, tests=1000):
    rng = random.Random(0)
    return Counter(
        next(filter(None, (decide(ratio, LIMIT, MOST) for ratio in turns(true_ratio, noise, rng))))
        for _ in range(tests)
    )


@pytest.mark.parametrize("noise", [0.02, 0.12, 0.4])
def test_equal_costs_hardly_ever_raise_an_alarm(noise):
    assert decisions(1.0, noise)["more"] <= 2


@pytest.mark.parametrize("noise", [0.02, 0.12, 0.4])
def test_a_fifth_more_is_hardly_ever_the_same(noise):
    assert decisions(1.2, noise)["same"] <= 2


@pytest.mark.parametrize(("true_ratio", "right"), [(1.0, "same"), (1.2, "more"), (0.8, "less")])
def test_a_quiet_machine_gives_the_answer(true_ratio, right):
    assert decisions(true_ratio, 0.04)[right] >= 990


def test_the_interval_is_students():
    ratio = Ratio.of([1, 2, 4], [1.1, 2.4, 5.2])
    assert (ratio.low, ratio.estimate, ratio.high) == pytest.approx((0.856, 1.197, 1.675), abs=1e-3)


def test_two_turns_that_agree_decide_nothing():
    assert decide(Ratio(2, math.log(5), 0.0), LIMIT, MOST) is None


@pytest.mark.parametrize(("true_ratio", "level"), [(1.03, 0), (3.9, 1), (2.0, 2), (9.0, 2)])
def test_a_ratio_gets_a_known_level_or_a_new_one(true_ratio, level):
    levels, rng = [Ratio(2, 0.0, 0.0), Ratio(5, math.log(4), 0.03)], random.Random(0)
    found = (level_of(ratio, levels, LIMIT, MOST) for ratio in turns(true_ratio, 0.03, rng))
    assert next(one for one in found if one is not None) == level
