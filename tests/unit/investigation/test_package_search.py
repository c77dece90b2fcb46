"""From two stacks to the package and the release."""

import pytest

from support.table import TableProber, compare, findings, stack

NAMES = ["a", "b", *(f"other{number}" for number in range(6))]


def blame(fails, old=0, new=3):
    prober = TableProber(lambda versions, case, attempt: fails(versions) or "pass")
    stacks = (stack(**dict.fromkeys(NAMES, release)) for release in (old, new))
    return compare(prober, *stacks)[1]


def test_one_package_of_many():
    answer = blame(lambda v: v.b >= 2 and "wrong")
    assert findings(answer) == [("b", "regression", "1.1", "1.2")]


def test_two_packages_that_must_change_together_are_both_named():
    answer = blame(lambda v: v.a >= 1 and v.b >= 3 and "wrong")
    assert {found.name: (found.after, found.together_with) for found in answer.findings} == {
        "a": ("1.1", ["b 1.0 -> 1.3"]),
        "b": ("1.3", ["a 1.0 -> 1.3"]),
    }


def test_two_packages_that_each_suffice_are_both_named():
    answer = blame(lambda v: (v.a >= 1 or v.b >= 3) and "wrong")
    assert [(found.name, found.after, found.together_with) for found in answer.findings] == [
        ("a", "1.1", []),
        ("b", "1.3", []),
    ]


def test_a_mix_that_fails_in_a_third_way_blames_no_bystander():
    answer = blame(lambda v: "crash" if v.other0 != v.other1 else v.other4 >= 2 and "wrong")
    assert findings(answer) == [("other4", "regression", "1.1", "1.2")]


@pytest.mark.parametrize(
    ("fails", "constraint"), [(lambda v: v.b < 2, "b>=1.2"), (lambda v: v.b >= 2, None)]
)
def test_a_downgrade_is_told_which_release_to_keep(fails, constraint):
    (finding,) = blame(lambda v: fails(v) and "wrong", old=3, new=0).findings
    assert finding.constraint == constraint
