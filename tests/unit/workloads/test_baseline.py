import pytest

from support.curves import baseline_of, flagged, share_flagged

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
