"""Processes that earlier cases have used give what fresh ones give."""

import pytest

from driftbisect.util import paths
from support import warm
from support.stack import SHARED

pytestmark = pytest.mark.real


@pytest.mark.slow
def test_no_case_is_changed_by_the_one_before_it(real):
    run = real("check", "deepspeed==0.14.1", "-k", "zero[stage2,fp32,sgd,accum1,ranks2]", *SHARED)
    root = run.report["probes"][0]["imported"]["deepspeed"]["place"].partition("/lib/")[0]
    found = warm.verdicts(paths.cache() / root / "bin" / "python", warm=True)
    assert [outcome for outcome, _ in found[::2]] == ["pass", "pass", "crash", "crash", "hang"]
    assert found[1::2] == [("pass", run.results[0]["error"])] * 5


@pytest.mark.slow
def test_quick_computes_the_same_bit_for_bit_when_it_is_confirmed(real):
    first, again = real("check", "deepspeed==0.14.1", "--repeat", 2, *SHARED).report["probes"]
    traces = {result["case"]: result["trace"] for result in first["results"]}
    assert [r["case"] for r in again["results"] if r["trace"] != traces[r["case"]]] == []
