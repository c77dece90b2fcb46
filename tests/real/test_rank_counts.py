"""On any number of ranks, a case runs or is a skip with its reason. These take half an hour."""

import re

import pytest

from driftbisect.model import case_id
from support.stack import RECENT

pytestmark = [pytest.mark.real, pytest.mark.slow]


def with_every_label(cases):
    """Return a few of the cases, which together have each label of each check."""
    labels = {case: {(case.partition("[")[0], x) for x in case_id.labels(case)} for case in cases}
    chosen, missing = [], set().union(*labels.values())
    while missing:
        chosen.append(max(cases, key=lambda case: len(labels[case] & missing)))
        missing -= labels[chosen[-1]]
    return sorted(chosen)


@pytest.mark.parametrize("ranks", [1, 3, 4, 8])
def test_what_fails_also_fails_on_two_ranks(real, ranks):
    on_two = set(real("list").stdout.split())
    listed = [line.split()[0] for line in real("list", "--ranks", ranks).stdout.splitlines()]
    cases = with_every_label([case for case in listed if case not in on_two])
    run = real("check", *RECENT, "--ranks", ranks, "-k", " or ".join(cases))
    assert len(run.results) == len(cases)
    assert all(result["message"] for result in run.results if result["outcome"] == "skip")

    failed = [r["case"] for r in run.results if r["outcome"] not in ("pass", "skip")]
    twins = [re.sub(rf"\branks{ranks}\b", "ranks2", case) for case in failed]
    again = real("check", *RECENT, "-k", " or ".join(twins)).by_case
    assert [case for case in twins if again.get(case, {}).get("outcome") in (None, "pass")] == []
