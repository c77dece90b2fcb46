import json

import pytest

from driftbisect.ci import gate, plan
from driftbisect.ci.__main__ import words
from driftbisect.config.matrix_file import MatrixFile
from driftbisect.model.report import Probe, Report, Verdict
from driftbisect.model.result import Result
from driftbisect.reports import markdown, step_summary

CELLS = {"a": {}, "b": {"device": "cpu"}, "c": {"runner": ["h100"]}, "d": {"pull_requests": False}}
GPU = MatrixFile(cells=CELLS, runners={"cuda": ["gpu"], "cpu": ["own-cpu"]})


def pull_request(head):
    base = {"repo": {"full_name": "team/models"}}
    return "pull_request", {"pull_request": {"head": {"repo": head}, "base": base}}


def places(config, *event):
    return [(job["label"], *job["runner"], job["suite"]) for job in plan.jobs(config, *event)]


def test_cells_go_to_their_runners():
    assert places(GPU, *pull_request({"full_name": "team/models"})) == [
        ("a", "gpu", ""),
        ("b (CPU only)", "own-cpu", ""),
        ("c", "h100", ""),
    ]


@pytest.mark.parametrize("head", [{"full_name": "stranger/models"}, None])
def test_a_fork_gets_hosted_runners_only(head):
    assert {runner for _, runner, _ in places(GPU, *pull_request(head))} == {"ubuntu-latest"}


def test_with_no_gpu_runner_the_cpu_is_used_and_named():
    config = MatrixFile(cells={"a": {"device": "cuda"}})
    assert places(config, "merge_group", {}) == [("a (CPU only)", "ubuntu-latest", "")]


def test_the_weekly_run_has_every_cell_and_the_full_suite():
    assert places(GPU, "schedule", {})[-1] == ("d", "gpu", "full")


def test_the_weekly_run_keeps_a_cells_own_command():
    config = MatrixFile(cells={"a": {"run": "make test"}})
    assert places(config, "schedule", {}) == [("a (CPU only)", "ubuntu-latest", "")]


@pytest.mark.parametrize(
    ("event", "planned"),
    [("merge_group", ["a", "upgrade"]), ("schedule", ["a"]), ("push", ["a"])],
)
def test_a_cell_that_compares_runs_only_where_there_is_a_base(event, planned):
    config = MatrixFile(cells={"a": {}, "upgrade": {"compare": "uv.lock"}})
    assert [job["cell"] for job in plan.jobs(config, event, {})] == planned


def comparison(*outcomes, safe, name="a"):
    """The probes are those of both ends, or there are none if no package changed."""
    probes = [
        Probe(name="a", comparison="a", results=[Result(case="x", outcome=outcome)])
        for outcome in outcomes
    ]
    verdicts = [Verdict(name=name, safe=safe, text="")]
    return Report(command="matrix", exit_code=0, probes=probes, verdicts=verdicts).model_dump_json()


def report(*outcomes, exit_code=0):
    results = [Result(case="x", outcome=outcome) for outcome in outcomes]
    made = Report(command="matrix", exit_code=exit_code, probes=[Probe(name="a", results=results)])
    return made.model_dump_json()


@pytest.mark.parametrize(
    ("job", "content", "green"),
    [
        ("success", report("pass", "skip"), True),
        ("success", report("pass", "mismatch"), False),
        ("success", report("skip"), False),
        ("success", report(), False),
        ("success", report("pass", exit_code=3), False),
        ("success", comparison(safe=True), True),
        ("success", comparison("mismatch", "mismatch", safe=True), True),
        ("success", comparison("pass", "pass", safe=False), False),
        ("success", comparison("pass", "pass", safe=True, name="other"), False),
        ("success", "", False),
        ("success", None, False),
        ("skipped", report("pass"), False),
        ("cancelled", report("pass"), False),
    ],
)
def test_the_gate_is_green_only_on_a_whole_clean_report(tmp_path, job, content, green):
    if content is not None:
        (tmp_path / "report.json").write_text(content)
    planned = {"result": "success", "outputs": {"plan": json.dumps([{"cell": "a"}])}}
    assert (not list(gate.problems({"plan": planned, "cell": {"result": job}}, tmp_path))) == green


def test_an_argument_stays_one_word():
    lines = "--run=python 'a b' --x=\n--with=\n\n$(id); --rerun\n"
    assert words("bisect --suite full", lines)[3:] == ["--run=python 'a b' --x=", "$(id); --rerun"]


def test_a_thousand_failures_in_many_cells_fit_the_step_summary(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file := tmp_path / "summary.md"))
    results = [Result(case=f"x[{n}]", outcome="crash", message="é" * 300) for n in range(1000)]
    probes = [Probe(name=f"cell{number}", results=results) for number in range(40)]
    step_summary.add(markdown.blocks(Report(command="matrix", probes=probes)))
    assert file.stat().st_size <= 2**20
    assert "And 950 more" in file.read_text() and "Cut short" in file.read_text()
