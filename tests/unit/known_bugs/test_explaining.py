import pytest

from driftbisect.known_bugs import bug_list, explaining
from driftbisect.model.finding import Change, Finding
from driftbisect.model.report import Probe, Report
from driftbisect.model.result import Result
from harness.libraries.deepspeed import config_file

NAME = "zero2-accumulation"


def explained(version, **changes):
    symptom = bug_list.load().bugs[NAME].cases[0]
    fields = {"outcome": "mismatch", "signature": symptom.signature, "error": symptom.error}
    result = Result(case=symptom.id, **fields | changes)
    probe = Probe(name="", versions={"deepspeed": version}, results=[result])
    return [found.id for found in explaining.advisories(Report(command="check", probes=[probe]))]


def test_a_failure_is_explained_on_a_release_that_has_the_bug():
    assert explained("0.18.0") == [NAME]
    assert NAME not in explained("0.18.3")


@pytest.mark.parametrize("changes", [{"error": 50.0}, {"signature": "other"}, {"outcome": "pass"}])
def test_a_result_of_another_size_or_kind_is_not(changes):
    assert explained("0.18.0", **changes) == []


@pytest.mark.parametrize(("stage", "names"), [(2, [NAME]), (3, [])])
def test_a_case_of_the_users_file_is_explained_by_the_bundled_file_like_it(stage, names):
    like = config_file.most_like({"zero_optimization": {"stage": stage}})
    case, bundled = (f"zero[{file},fp32,accum4,ranks2]" for file in ("mine.json", like))
    failure = {"outcome": "mismatch", "signature": "weights off", "error": 1.1}
    result = Result(case=case, bundled_case=bundled, **failure)
    assert list(explaining.bugs_behind(result, {"deepspeed": "0.18.0"})) == names


def test_a_finding_is_explained_by_its_later_stack():
    before = Result(case="zero[stage2,fp32,sgd,accum4,ranks2]", outcome="pass")
    after = Result(case=before.case, outcome="mismatch", signature="weights off", error=0.9)
    finding = Finding(package="deepspeed", kind="regression", before="0.17.5", after="0.17.6")
    finding.changes = [Change(before=before, after=after)]
    finding.stack_after = {"deepspeed": "0.17.6"}
    assert [bug.fixed_in for bug in explaining.advisories_of(finding)] == ["0.18.3"]
