from unittest.mock import Mock

from driftbisect.cache.store import Store
from driftbisect.model.report import Report
from driftbisect.model.result import Result
from driftbisect.model.stack import Recipe, Stack
from driftbisect.model.variant import Variant
from driftbisect.model.wording import Wording
from driftbisect.probes.options import ProbeOptions
from driftbisect.probes.prober import Prober
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.workloads.base import Case


def test_a_stored_result_is_reused_only_if_it_watched_all_that_is_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path))
    stack = Stack(Recipe((), "3.11", None), {"a": "1", "b": "1"})
    case = Case((), "", Wording(subject="a case"), is_cacheable=True)
    workload = Mock(timeout=60, hardware=Mock(device="cpu"), cases={"case": case})
    environments = Mock(identity=lambda stack: "stack")

    def probe(*watched):
        result = Result(case="case", outcome="pass", ran={name: name == "a" for name in watched})
        executor, store = Mock(results=lambda task: [result]), Store(tmp_path / "results.sqlite")
        recorder = ReportRecorder(Report(command="check"), tmp_path)
        prober = Prober(workload, environments, store, recorder, Mock(), ProbeOptions(), executor)
        found = prober.probe("stack", Variant(stack, watched=frozenset(watched)), ["case"])["case"]
        return found.cached, found.ran

    assert probe("a") == (False, {"a": True})
    assert probe("a", "b") == (False, {"a": True, "b": False})
    assert probe("b") == probe() == (True, {"a": True, "b": False})
