import math

from hypothesis import given
from hypothesis import strategies as st

from driftbisect.search.subsets import Subsets

NAMES = [f"p{number:02}" for number in range(24)]


def causes(fails, forces=None, order=NAMES):
    probes = set()

    def closure(names):
        return frozenset(moved for name in names for moved in [name, *(forces or {}).get(name, [])])

    def probe(moved, cases):
        probes.add(moved)
        return {"case": fails(moved)}

    subsets = Subsets(closure, probe, {"case": "pass"}, {"case": "off"})
    return [set(needed) for needed, _ in subsets.causes(order, ["case"])], probes


@given(st.sets(st.sampled_from(NAMES), min_size=1, max_size=3))
def test_finds_the_changes_that_are_needed_together(guilty):
    found, probes = causes(lambda moved: "off" if guilty <= moved else "pass")
    assert found == [guilty]
    assert len(probes) <= len(guilty) * (math.ceil(math.log2(len(NAMES))) + 2)


@given(st.sets(st.sampled_from(NAMES), min_size=2, max_size=3))
def test_finds_each_change_that_is_enough_alone(guilty):
    found, _ = causes(lambda moved: "off" if guilty & moved else "pass")
    assert found == [{name} for name in sorted(guilty)]


def test_a_change_that_is_only_forced_along_is_not_blamed():
    found, _ = causes(lambda moved: "off" if "p09" in moved else "pass", {"p09": ["p02"]})
    assert found == [{"p09"}]


def test_the_forced_change_is_blamed_and_not_the_one_that_forces_it():
    found, _ = causes(lambda moved: "off" if "p02" in moved else "pass", {"p09": ["p02"]})
    assert found == [{"p02"}]


@given(st.sampled_from(NAMES))
def test_changes_that_cannot_run_apart_are_stepped_around(guilty):
    def fails(moved):
        if ("p10" in moved) != ("p11" in moved):
            return None
        return "off" if guilty in moved else "pass"

    found, _ = causes(fails)
    assert found == [{"p10", "p11"} if guilty in ("p10", "p11") else {guilty}]
