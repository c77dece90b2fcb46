"""A pin is advised only where the side to avoid is known, and the side to keep is sound."""

import pytest

from driftbisect.investigation import advice
from driftbisect.model.finding import Change, Finding
from driftbisect.model.judgement import Distance
from driftbisect.model.result import DIVERGED, METRIC_OFF, Result, Violation
from driftbisect.reports import phrases

PASSES = Result(case="run", outcome="pass")
CRASHES = Result(case="run", outcome="crash", signature="exit 1")
DIVERGES, METRIC_MOVES = (
    Result(case="run", outcome="mismatch", signature=one) for one in (DIVERGED, METRIC_OFF)
)
BREAKS = Result(
    case="run",
    outcome="mismatch",
    signature="rule broken: gradient",
    violations=[Violation(rule="gradient", step=1, message="it is off")],
)


def finding(before, after, right_side):
    distance = Distance(size=1, limit=0.1, message="", right_side=right_side)
    change = Change(before=before, after=after, distance=None if after is CRASHES else distance)
    versions = {"before": "0.17.5", "after": "0.18.2"}
    return Finding(name="deepspeed", kind=change.kind, cases=["run"], changes=[change], **versions)


@pytest.mark.parametrize(
    ("before", "after", "right_side", "verb", "advised"),
    [
        (PASSES, CRASHES, None, "BROKEN", "pin"),
        (PASSES, BREAKS, "old", "BROKEN", "pin"),
        (PASSES, DIVERGES, "old", "BROKEN", "pin"),
        (BREAKS, DIVERGES, "old", "BROKEN", "choices"),
        (BREAKS, PASSES, "new", "FIXED", None),
        (PASSES, PASSES, "new", "FIXED", None),
        (PASSES, PASSES, None, "CHANGED", "choices"),
        (PASSES, DIVERGES, None, "CHANGED", "choices"),
        (BREAKS, DIVERGES, None, "CHANGED", "choices"),
        (PASSES, METRIC_MOVES, None, "CHANGED", "choices"),
    ],
)
def test_the_verb_and_the_advice(before, after, right_side, verb, advised):
    found = finding(before, after, right_side)
    assert phrases.headline(found).split()[0] == verb
    assert bool(advice.constraint(found, "deepspeed<0.18.2", stays_before=True)) == (
        advised == "pin"
    )
    assert bool(advice.choices(found)) == (advised == "choices")


def test_each_choice_has_the_known_bugs_that_the_other_lacks():
    old, new = advice.choices(finding(PASSES, DIVERGES, None))
    assert "zero2-accumulation" in new.known_bugs
    assert not old.known_bugs.keys() & new.known_bugs.keys()
