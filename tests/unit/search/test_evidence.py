import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftbisect.search.bisection import State
from driftbisect.search.evidence import Evidence
from support.flaky import simulate


def scripted(attempts, repeat=1):
    """Each candidate's runs as letters: p passes, and the last one repeats."""
    made = []

    def run(candidate, cases, attempt):
        made.append((candidate, attempt))
        letter = attempts[candidate][min(attempt, len(attempts[candidate])) - 1]
        return {"case": State(letter == "p", ord(letter))}

    evidence = Evidence(run, repeat)
    return evidence, evidence.settle(range(len(attempts)), ["case"]), made


def test_a_failure_that_shows_three_times_in_ten_is_found():
    score = simulate(searches=1000, releases=64, repeat=12, chance=0.3)
    assert score.wrong <= 0.01 * score.answered
    assert score.answered >= 900


def test_too_few_repeats_give_no_answer_and_seldom_a_wrong_release():
    score = simulate(searches=300, releases=64, repeat=6, chance=0.3)
    assert score.wrong <= 0.05 * score.searches


@given(st.integers(1, 30), st.integers(1, 30))
def test_steady_results_cost_three_more_runs_of_each_neighbour_in_turn(good, bad):
    _, settled, made = scripted(["p"] * good + ["x"] * bad)
    assert [(b.before, b.after) for b in settled.confirmed] == [(good - 1, good)]
    assert [run for run in made if run[1] > 1] == [
        (c, n) for n in (2, 3, 4) for c in (good - 1, good)
    ]


def test_a_confirmation_that_overturns_a_pass_moves_the_answer():
    evidence, settled, _ = scripted(["p", "p", "px", "x"])
    assert [b.after for b in settled.confirmed] == [2]
    assert evidence.count(1, "case")[0] == 0
    assert evidence.count(2, "case")[0] > 2


def test_one_failure_that_never_returns_is_blamed_on_nothing():
    _, settled, _ = scripted(["p", "p", "xp"])
    assert (settled.confirmed, len(settled.doubtful)) == ([], 1)


def test_ends_that_turn_out_alike_are_no_answer():
    _, settled, _ = scripted(["px", "x"])
    assert (settled.confirmed, len(settled.doubtful)) == ([], 1)


def test_runs_that_are_equal_bit_for_bit_need_only_one_more():
    made = []

    def run(candidate, cases, attempt):
        made.append((candidate, attempt))
        return {"case": State(passed=not candidate)}

    settled = Evidence(run, 1, is_exact=lambda candidate, case: True).settle([0, 1], ["case"])
    assert (len(settled.confirmed), made) == (1, [(0, 1), (1, 1), (0, 2), (1, 2)])


@pytest.mark.parametrize("releases", [2, 11])
@pytest.mark.parametrize("chance", [0.1, 0.3, 0.5])
def test_a_failure_that_every_release_has_alike_is_seldom_blamed_on_one(releases, chance):
    score = simulate(4000, releases, repeat=1, chance=chance, background=chance)
    assert score.blamed <= 0.01 * score.searches
