"""The verdict on two stacks: SAFE only of what was judged, and no failure excuses another."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from driftbisect.investigation.accepted import AcceptedChange
from driftbisect.investigation.comparison import Comparison
from driftbisect.util.errors import Error
from support.table import TableProber, compare, of_releases, stack

OLD, NEW = stack(lib=0), stack(lib=1)


def comparison_of(rows):
    return Comparison(of_releases(**rows), (OLD, NEW), ("old", "new"), "upgrade")


def first_line(rows):
    try:
        return comparison_of(rows).verdict().text
    except Error as error:
        return f"NO ANSWER: {error}"


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (1, "off:2", "worse"),
        (1, "crash", "worse"),
        (1, "skip", "worse"),
        ("skip", "wrong", "worse"),
        (1, 2, "moved"),
        ("off:2", "off:3", "moved"),
        ("crash:A", "crash:B", "moved"),
        ("crash", "off:2", "moved"),
        ("off:2", 1, "better"),
        ("off:2:0.54", "off:3:0.08", "better"),
        ("off:2:0.54:0.3", "off:3:0.08", "better"),
        ("off:2:0.54", "off:3:0.4", "moved"),
        ("off:2:0.08", "off:3:0.54", "moved"),
        ("off:2:0.54:0.3", "off:3:0.08:0.3", "moved"),
        ("off:2:0.54", "off:3:0.08:0.01", "moved"),
        ("off:2", "off:3:0.08", "moved"),
        (1, 1.001, None),
        ("off:2", "off:2", None),
    ],
)
def test_differences(old, new, kind):
    comparison = comparison_of({"a": [old, new], "b": [1, 1]})
    assert [found.kind for found in comparison.differences] == ([kind] if kind else [])
    assert comparison.verdict().safe == (kind in (None, "better"))


def test_safe_says_what_it_rests_on_and_names_the_rest():
    rows = {"a": [1, 1], "b": ["skip", "skip"], "c": ["crash", "crash"], "d": ["skip", 1]}
    assert first_line(rows) == (
        "SAFE: no difference in 1 case on the CPU, without your own job. "
        "1 more crashed on both stacks"
    )
    assert [(found.case, found.reason) for found in comparison_of(rows).not_judged] == [
        ("b", "skipped on both stacks (no GPU)"),
        ("c", "failed alike on both stacks, with no values to compare"),
        ("d", "skipped on one stack (no GPU)"),
    ]
    assert first_line({"run": [1, 1]}) == "SAFE: no difference in 1 case on the CPU: your own job"


@pytest.mark.parametrize(
    ("row", "waived", "start"),
    [
        ([1, 1], [], "NOT TESTED: kernels changed, and no case ran it. Give a job"),
        ([1, 1], ["kernels"], "SAFE"),
        ([1, 2], [], "NOT SAFE: 1 case moved. NOT TESTED: kernels"),
    ],
)
def test_a_package_that_nothing_ran_withholds_safe(row, waived, start):
    prober = of_releases(a=row)
    prober.unused = {"kernels"}
    pair = stack(lib=0, kernels=0), stack(lib=1, kernels=1)
    assert Comparison(prober, pair, ("old", "new"), "", waived).verdict().text.startswith(start)


def test_a_package_that_ran_only_in_a_case_that_was_not_judged_is_not_tested():
    prober = of_releases(a=["crash", "crash"])
    assert not Comparison(prober, (OLD, NEW), ("old", "new"), "").coverage[0].exercised


WORDS = [1, 2, "pass", "off:2", "off:3", "wrong", "crash:A", "crash:B", "skip", "missing"]
ROWS = st.dictionaries(
    st.sampled_from("abcd"),
    # Most pairs of words differ, so equal ones are drawn as well.
    st.lists(st.sampled_from(WORDS), min_size=2, max_size=2)
    | st.sampled_from(WORDS).map(lambda word: [word, word]),
    min_size=1,
)


def is_safe(rows):
    return first_line(rows).startswith("SAFE")


@settings(max_examples=500)
@given(ROWS)
@example({"a": ["crash:A", "crash:A"], "b": ["skip", "skip"]})
def test_safe_comes_only_where_something_was_judged_on_both_stacks(rows):
    ran_on_both = [pair for pair in rows.values() if not {"skip", "missing"} & set(pair)]
    judged = [(old, new) for old, new in ran_on_both if new in (1, 2, "pass", "off:2", "off:3")]
    fails_anew = [new for old, new in rows.values() if new != old and new not in (1, 2, "pass")]
    assert not is_safe(rows) or (judged and not fails_anew)


@settings(max_examples=500)
@given(ROWS, st.data())
def test_taking_evidence_away_never_makes_an_upgrade_safe(rows, data):
    """A result goes missing, or the new stack no longer runs a case that the old one does."""
    less = {case: list(pair) for case, pair in rows.items()}
    for case in data.draw(st.lists(st.sampled_from(sorted(rows)), min_size=1)):
        side, word = data.draw(st.sampled_from([(0, "missing"), (1, "missing"), (1, "skip")]))
        if word == "missing" or less[case][0] != "skip":
            less[case][side] = word
    assert is_safe(rows) or not is_safe(less)


@given(st.sampled_from(WORDS), st.sampled_from(["off:2", "wrong", "crash:A"]))
def test_a_failure_stays_red_when_the_old_stack_no_longer_shows_that_it_is_new(old, failure):
    assert is_safe({"a": [old, failure], "b": [1, 1]}) == (old == failure)


ACCEPTED = [AcceptedChange(package="lib", release="1.1", reason="a new default")]


@pytest.mark.parametrize(
    ("row", "is_accepted"),
    [
        ([1, 2, 2], True),
        (["pass", "wrong:A", "wrong:A"], True),
        ([1, 1, 2], False),
        # A second change behind the accepted one.
        ([1, 2, 3], False),
        ([1, 2, "off:2"], False),
        (["pass", "wrong:A", "wrong:B"], False),
        ([1, 2, 2.014, 2.028, 2.042], False),
    ],
)
def test_an_entry_accepts_its_own_release_alone(row, is_accepted):
    comparison, _ = compare(of_releases(a=row), OLD, stack(lib=len(row) - 1), ACCEPTED)
    assert comparison.verdict().safe == is_accepted


def test_an_accepted_release_does_not_excuse_another_package():
    prober = TableProber(lambda versions, case, attempt: 1 + versions.lib + versions.other)
    comparison, _ = compare(prober, stack(lib=0, other=0), stack(lib=1, other=1), ACCEPTED)
    assert not comparison.verdict().safe


def test_accepting_the_loss_of_every_case_that_computes_is_no_answer():
    entry = AcceptedChange(package="lib", release="1.1", cases="a", reason="unused")
    comparison, _ = compare(of_releases(a=[1, "skip"], b=["crash", "crash"]), OLD, NEW, [entry])
    with pytest.raises(Error, match="Both stacks fail before there is anything to compare"):
        comparison.verdict()
