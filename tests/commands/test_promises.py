"""What scripts and stored files of earlier releases rely on."""

import importlib
import shutil
import sqlite3
from pathlib import Path

import harness
from driftbisect.cache import traces
from driftbisect.cache.store import Store
from driftbisect.model.report import Report
from driftbisect.packages.wheelhouse import Wheelhouse
from driftbisect.watch import state
from driftbisect.workloads.command.tracing import job_trace, rules

RELEASED = Path(__file__).with_name("released")


def test_no_case_id_has_gone(tool):
    listed = {line.split()[0] for line in tool("list").stdout.splitlines()}
    released = set((RELEASED / "cases.txt").read_text().split())
    assert (len(released), released - listed) == (1946, set())


def test_a_store_of_format_1_opens(tmp_path):
    with sqlite3.connect(tmp_path / "results.sqlite") as old:
        old.executescript((RELEASED / "results-1.sql").read_text())
        keys = old.execute("SELECT key, attempt FROM results").fetchall()
    store = Store(tmp_path / "results.sqlite")
    assert {store.get(*key, 300).outcome for key in keys} == {"pass", "mismatch"}


def test_a_watch_state_of_format_1_opens():
    (regression,) = state.load(RELEASED / "watch-1.json").regressions
    assert list(regression.failing) == ["toy[a]"]


def test_a_wheelhouse_of_format_1_opens(tmp_path):
    shutil.copy(RELEASED / "wheelhouse-1.json", tmp_path / "wheelhouse.json")
    assert [str(r.version) for r in Wheelhouse.open(tmp_path).releases("lib")] == ["1.0", "1.1"]


def test_a_report_of_schema_1_opens():
    report = Report.model_validate_json((RELEASED / "report-1.json").read_bytes())
    assert [(finding.kind, finding.after) for finding in report.findings] == [("regression", "1.1")]


def test_a_trace_of_format_1_opens():
    trace = traces.read(RELEASED / "trace-1.npz")
    assert trace.quantities and all(len(values) == q.steps for q, values in trace.quantities)


def test_the_harness_keeps_its_public_names():
    names = ["Case", "Skip", "Trace", "Training", "grid", "pairs"]
    names += ["decoding", "ds_config", "engines", "models", "trace", "training"]
    assert set(names) <= set(harness.__all__)
    assert all(hasattr(harness, name) for name in harness.__all__)
    for module, name in [("architectures", "among"), ("failures", "refusal_is_a_skip")]:
        assert callable(getattr(importlib.import_module(f"harness.{module}"), name))


def test_a_jobs_trace_of_format_1_opens():
    trace = job_trace.read(RELEASED / "job-trace-1.json.gz")
    assert {key.step for key in trace.records} == {1, 2, 3}
    assert all(len(one.sketch) == 31 or one.checksum for one in trace.records.values())


def test_a_jobs_trace_of_format_2_opens_and_is_judged():
    trace = job_trace.read(RELEASED / "job-trace-2.json.gz")
    assert (trace.steps, trace.exited, rules.judge(trace).holds("gradient")) == (5, {"0-0"}, True)
