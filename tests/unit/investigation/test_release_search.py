"""The rules by which a search of releases decides."""

import pytest

from driftbisect.search.bisection import survey
from driftbisect.util.errors import Unbuildable
from support.table import bisect, findings, of_releases


def broken(attempt):
    raise Unbuildable("no compiler")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (["pass", "pass", "wrong", "wrong"], [("regression", "1.1", "1.2")]),
        (["wrong", "wrong", "pass"], [("fix", "1.1", "1.2")]),
        (["pass", "wrong", "pass"], []),
        # A third signature splits the search.
        (
            ["pass", "crash", "crash", "wrong"],
            [("regression", "1.0", "1.1"), ("change", "1.2", "1.3")],
        ),
        (["pass", "crash:A", "crash:B"], [("regression", "1.0", "1.1"), ("change", "1.1", "1.2")]),
        # Values move in a pass and in a failure, but not within rounding.
        ([1, 1, 2, 2], [("change", "1.1", "1.2")]),
        (["off:3", "off:3", "off:4", "off:4"], [("change", "1.1", "1.2")]),
        ([1, 1.001, 1.002], []),
        # A failure that changes in size is no news once it is fixed.
        (["off:3", "off:4", 1], [("fix", "1.1", "1.2")]),
    ],
)
def test_findings(row, expected):
    answer = bisect(of_releases(a=row), len(row) - 1)
    assert ([found[1:] for found in findings(answer)], answer.doubts) == (expected, [])


def test_a_scan_tells_the_whole_history():
    answer = bisect(of_releases(a=[1, "off:3", "off:4", 1]), 3, survey)
    assert [found.kind for found in answer.findings] == ["regression", "change", "fix"]


def test_cases_that_change_together_share_a_finding():
    row = ["pass", "wrong", "wrong"]
    answer = bisect(of_releases(a=row, b=row, c=["pass", "pass", "crash"]), 2)
    assert [(found.after, found.cases) for found in answer.findings] == [
        ("1.1", ["a", "b"]),
        ("1.2", ["c"]),
    ]


def test_only_the_two_neighbours_are_run_again():
    prober = of_releases(a=["pass"] * 5 + ["wrong"] * 4)
    (finding,) = bisect(prober, 8).findings
    assert {pins for pins, attempt in prober.runs if attempt > 1} == {("lib==1.4",), ("lib==1.5",)}
    assert (finding.constraint, finding.changes[0].runs_after.failed) == ("lib<1.5", 4)


def test_releases_that_cannot_be_tested_stay_suspects():
    (finding,) = bisect(of_releases(a=["pass", "skip", broken, "wrong", "wrong"]), 4).findings
    assert (finding.before, finding.untested, finding.after) == ("1.0", ["1.1", "1.2"], "1.3")
    assert finding.constraint == "lib<1.1"


def test_a_failure_that_never_returns_blames_nothing():
    answer = bisect(of_releases(a=["pass", lambda run: "wrong" if run == 1 else "pass"]), 1)
    assert answer.findings == []
    assert "failed 0 of 4 runs on lib 1.0 and 1 of 10 runs on lib 1.1" in answer.doubts[0]


def test_slow_drift_blames_nothing_and_is_no_answer():
    answer = bisect(of_releases(a=[1.007**n for n in range(5)]), 4)
    assert answer.findings == []
    assert "drifts in steps that are each too small" in answer.doubts[0]


@pytest.mark.parametrize(
    "row",
    [
        [lambda run: f"off:{run}", lambda run: f"off:{run + 0.5}"],
        [
            lambda run: f"wrong:exit 1: got {'x' * run}",
            lambda run: f"wrong:exit 1: got {'y' * run}",
        ],
    ],
)
def test_what_differs_in_every_run_of_one_stack_is_not_judged(row):
    prober = of_releases(a=row)
    assert bisect(prober, 1).findings == []
    assert prober.notes == [
        "Not judged: a computed something else in each run of one stack, which hides a change."
    ]
