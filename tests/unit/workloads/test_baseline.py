import math
import random

import pytest

from driftbisect.model.judgement import NotJudged
from driftbisect.model.result import METRIC_NOT_FINITE, METRIC_OFF, Result
from driftbisect.workloads.command.baseline import MetricBaseline, run_of
from driftbisect.workloads.command.metrics.curves import FROM_A_PROGRESS_BAR
from support.curves import baseline_of, curve, flagged, share_flagged

SEEDED = baseline_of([{"loss": [4.0, 3.0, 2.0, 1.0]}] * 3)


@pytest.mark.parametrize(
    ("values", "off"),
    [
        ([4.0, 3.0, 2.0, 1.0], False),
        ([4.001, 3.0, 1.999, 1.0], False),
        ([4.0, 3.0, 2.0, 1.1], True),
        ([4.5, 2.5, 2.0, 1.0], True),
        ([4.0, 3.0, 2.0], True),
    ],
)
def test_a_seeded_job_may_move_only_by_rounding(values, off):
    assert flagged(SEEDED, {"loss": values}) == off


@pytest.mark.parametrize(("scale", "off"), [(1.009, False), (1.011, True)])
def test_the_tolerance_is_the_share_by_which_a_falling_curve_may_be_scaled(scale, off):
    assert flagged(SEEDED, {"loss": [scale * value for value in [4.0, 3.0, 2.0, 1.0]]}) == off


@pytest.mark.parametrize("steps", [1, 40])
def test_noise_is_seldom_taken_for_a_change(steps):
    assert share_flagged(500, steps, scale=1.0) <= 0.01


def test_a_shift_shows_through_the_noise():
    assert share_flagged(200, 40, scale=1.2) >= 0.99


FALLING = [3 - step / 20 for step in range(40)]


def logged(source="", **curves):
    """A run as it is read from its log. A curve is a list of values, or a dict by step."""
    curves = {m: c if isinstance(c, dict) else dict(enumerate(c)) for m, c in curves.items()}
    result = Result(
        case="run",
        outcome="pass",
        series={metric: list(one.values()) for metric, one in curves.items()},
        steps={metric: list(one) for metric, one in curves.items()},
        sources=dict.fromkeys(curves, source),
    )
    if any(None in one.values() for one in curves.values()):
        result.outcome, result.signature = "mismatch", METRIC_NOT_FINITE
    return result


def seeded(result):
    return MetricBaseline("good", [run_of(result)] * 3)


def scaled(values, factor, start=0):
    return [v * factor if v and step >= start else v for step, v in enumerate(values)]


@pytest.mark.parametrize(
    ("values", "start"),
    [
        ([65536.0, *FALLING[1:]], 1),
        ([*FALLING[:35], 1e30, *FALLING[36:]], 36),
        ([1e308, -1e308, *FALLING[2:]], 2),
        ([math.exp(3 + 8 * math.exp(-step / 2)) for step in range(40)], 9),
        ([10 ** (6 - step / 4) for step in range(40)], 30),
        ([None, None, *FALLING[2:]], 2),
    ],
    ids=["spike", "late spike", "huge", "large start", "steep throughout", "overflow"],
)
def test_no_large_or_infinite_value_hides_a_shift_of_the_others(values, start):
    baseline = seeded(logged(loss=values))
    assert baseline.judge(logged(loss=scaled(values, 1.002, start))).outcome == "pass"
    judged = baseline.judge(logged(loss=scaled(values, 1.05, start)))
    assert judged.signature == METRIC_OFF
    assert judged.message.startswith(f"loss is off from step {start}:")


def test_spikes_of_a_job_with_no_seed_hide_no_shift():
    dice = random.Random(0)

    def spiky(scale):
        values = curve(dice, 80, scale)["loss"]
        values[dice.randrange(80)] = 10 ** dice.uniform(2, 6)
        return {"loss": values}

    assert flagged(baseline_of([spiky(1) for _ in range(6)]), spiky(2))


def test_one_new_spike_shows_in_a_long_run():
    assert seeded(logged(loss=[1.0] * 2000)).judge(logged(loss=[1.0] * 1999 + [500.0])).failed


def test_the_last_digit_of_a_loss_near_zero_is_no_change():
    values = [round(3 * 0.8**step, 4) for step in range(40)]
    assert not seeded(logged(loss=values)).judge(logged(loss=[*values[:-1], 0.0006])).failed


@pytest.mark.parametrize(
    ("norms", "signature"),
    [
        ([None, *FALLING[1:]], ""),
        ([None, None, *FALLING[2:]], METRIC_OFF),
        (FALLING, METRIC_OFF),
        ([None, *FALLING[1:-1], None], METRIC_NOT_FINITE),
    ],
)
def test_only_the_baselines_own_overflows_are_excused(norms, signature):
    baseline = seeded(logged(loss=FALLING, norm=[None, *FALLING[1:]]))
    assert baseline.judge(logged(loss=FALLING, norm=norms)).signature == signature
    in_the_loss = logged(loss=[None, *FALLING[1:]], norm=norms)
    assert baseline.judge(in_the_loss).signature == METRIC_NOT_FINITE


@pytest.mark.parametrize(("steps", "off"), [([7, 20], False), (range(0, 39, 2), True)])
def test_with_no_seed_overflows_may_move_but_not_multiply(steps, off):
    def overflowing(steps):
        return logged(norm=[None if n in steps else value for n, value in enumerate(FALLING)])

    baseline = MetricBaseline("good", [run_of(overflowing([n])) for n in range(6)])
    assert baseline.judge(overflowing(steps)).failed == off


def test_a_metric_that_is_never_finite_hides_no_change_in_another_and_is_never_the_same():
    old, doubled = (logged(loss=scaled(FALLING, f), norm=[None] * 40) for f in (1, 2))
    assert seeded(old).distance(old, doubled).ratio > 1
    assert isinstance(seeded(old).distance(old, old), NotJudged)


def test_a_baseline_that_diverges_lets_a_fix_pass_but_vouches_for_no_value():
    baseline, mended = seeded(logged(loss=[3.0, 90.0, None, None])), logged(loss=FALLING[:4])
    assert baseline.judge(mended).outcome == "pass"
    assert isinstance(baseline.distance(mended, logged(loss=FALLING[4:8])), NotJudged)


@pytest.mark.parametrize(
    "kept", [range(20), range(20, 40), [39], [*range(15), *range(18, 40)], range(100, 140)]
)
def test_a_curve_that_lacks_steps_is_different(kept):
    judged = seeded(logged(loss=FALLING)).judge(logged(loss={n: FALLING[n % 100] for n in kept}))
    assert judged.signature == METRIC_OFF


@pytest.mark.parametrize(("drawn", "outcome"), [(range(3, 40, 4), "pass"), ([0, 39], "skip")])
def test_a_progress_bar_may_show_fewer_steps_if_they_span_the_run(drawn, outcome):
    faster = logged(FROM_A_PROGRESS_BAR, loss={step: FALLING[step] for step in drawn})
    assert seeded(logged(loss=FALLING)).judge(faster).outcome == outcome


@pytest.mark.parametrize(("length", "outcome"), [(33, "pass"), (3, "skip")])
def test_where_runs_end_at_other_steps_a_much_shorter_one_is_not_judged(length, outcome):
    runs = [run_of(logged(loss=FALLING[:end])) for end in range(35, 41)]
    assert MetricBaseline("good", runs).judge(logged(loss=FALLING[:length])).outcome == outcome


def test_agreement_within_noise_that_would_hide_a_halving_is_not_judged():
    runs = [logged(speed=[value]) for value in (50.0, 100.0, 150.0, 70.0, 130.0, 90.0)]
    found = MetricBaseline("good", list(map(run_of, runs))).distance(runs[1], runs[0])
    assert "so noisy" in found.reason
