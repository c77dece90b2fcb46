import pytest

from driftbisect.known_bugs import bug_list, explaining
from driftbisect.model.report import Probe, Report, Result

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
