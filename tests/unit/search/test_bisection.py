import math
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from driftbisect.search.bisection import search


@st.composite
def histories(draw, states):
    """Each case's state on each candidate. Some candidates are untestable for every case."""
    size = draw(st.integers(2, 24))
    broken = draw(st.sets(st.integers(1, size - 1))) - {size - 1}
    return {
        case: [None if i in broken else state for i, state in enumerate(draw(states(size)))]
        for case in draw(st.sampled_from(["a", "ab", "abcd"]))
    }


def arbitrary(size):
    return st.lists(st.sampled_from(["pass", "off", "crash", None]), min_size=size, max_size=size)


def never_returning(size):
    return st.lists(st.sampled_from("wxyz"), min_size=size, max_size=size).map(sorted)


def run(history, parallel=None):
    probes = []

    def probe(position, cases):
        probes.append((position, cases))
        return {case: history[case][position] for case in cases}

    size = len(history["a"])
    first, last = ({case: row[end] for case, row in history.items()} for end in (0, -1))
    found = search(range(size), first, last, probe, parallel)
    return {(b.case, b.before, b.after, b.untested) for b in found}, probes


def brute_force(history):
    return {
        (case, a, b, tuple(range(a + 1, b)))
        for case, row in history.items()
        for a, b in pairwise(i for i, state in enumerate(row) if state)
        if row[a] != row[b]
    }


@settings(max_examples=400)
@given(histories(never_returning))
def test_finds_every_boundary_when_no_state_returns(history):
    assert run(history)[0] == brute_force(history)


@settings(max_examples=400)
@given(histories(arbitrary))
def test_reports_only_true_boundaries_and_explains_every_difference(history):
    found, _ = run(history)
    assert found <= brute_force(history)
    for case, row in history.items():
        own = sorted((a, b) for name, a, b, _ in found if name == case)
        if row[0] and row[-1] and row[0] != row[-1]:
            # The boundaries lead, state by state, from one end to the other.
            assert [row[0], *(row[b] for _, b in own)] == [*(row[a] for a, _ in own), row[-1]]
        else:
            assert not own


@given(histories(arbitrary))
def test_runs_no_case_twice_and_no_decided_case_at_all(history):
    asked = [(position, case) for position, cases in run(history)[1] for case in cases]
    assert len(asked) == len(set(asked))
    assert all(history[case][0] != history[case][-1] for _, case in asked)


@given(st.data())
def test_cases_with_one_boundary_share_a_logarithmic_number_of_probes(data):
    size = data.draw(st.integers(2, 300))
    good = data.draw(st.integers(1, size - 1))
    row = ["pass"] * good + ["off"] * (size - good)
    assert len(run({"a": row, "b": row[:]})[1]) <= math.ceil(math.log2(size - 1))


def test_a_crash_is_not_blamed_for_a_mismatch():
    found, _ = run({"a": ["pass", "pass", "crash", "crash", "pass", "off", "off"]})
    assert ("a", 4, 5, ()) in found


class Rounds(list):
    """Stands for a runner of several probes at once, and keeps the size of each round."""

    def __init__(self, most):
        self.width = lambda cases: most

    def __bool__(self):
        return True

    def run_together(self, probes):
        self.append(len(probes))


@given(histories(never_returning), st.integers(2, 5))
def test_probes_side_by_side_find_the_same_boundaries(history, most):
    rounds = Rounds(most)
    assert run(history, rounds)[0] == brute_force(history)
    assert max(rounds, default=0) <= most


def test_three_probes_at_once_halve_the_rounds():
    rounds = Rounds(3)
    run({"a": ["pass"] * 20 + ["off"] * 45}, rounds)
    assert rounds == [3, 3, 3]
