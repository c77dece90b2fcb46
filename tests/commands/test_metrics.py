"""Verdicts from what a job logs."""

import shlex

import pytest
from tensorboardX import SummaryWriter

JOB = """
import lib
if lib.VALUE == "crash":
    raise OSError("the data is gone")
for step in range(1, 5):
    print({"loss": 4 / step, "grad_norm": float(lib.VALUE) / step})
"""
OPTIONS = ["--run", "python job.py", "--metric", "loss,grad_norm"]


@pytest.fixture
def bisect(tool, index):
    def run(values, *options):
        index.series("lib", values)
        return tool("bisect", "lib", "1.0", f"1.{len(values) - 1}", *(options or OPTIONS))

    tool.write("job.py", JOB)
    return run


def test_a_job_that_exits_0_is_judged_by_its_log(bisect, tool):
    run = bisect([1, 1.001, 0.3, 0.3])
    assert (run.code, run.findings) == (0, [("lib", "regression", "1.1", "1.2")])
    assert "| grad\\_norm | 1.1 | 1.2 |" in (run.out / "report.md").read_text()
    again = tool(*shlex.split(run.report["findings"][0]["reproduce"])[1:])
    assert again.findings == run.findings


@pytest.mark.parametrize(
    ("write", "where"),
    [
        ("cat ../{}.jsonl >> log.jsonl", "log.jsonl"),
        ("cp -r ../{} $DRIFTBISECT_OUTPUT/run", "$DRIFTBISECT_OUTPUT/run"),
    ],
)
def test_the_report_shows_what_was_read_from_a_file(bisect, tool, tmp_path, write, where):
    for scale in (1, 2):
        losses = {step: scale * 40 / step for step in (10, 20, 40)}
        lines = [f'{{"step": {step}, "train/loss": {loss}}}\n' for step, loss in losses.items()]
        (tmp_path / f"{scale}.jsonl").write_text("".join(lines))
        with SummaryWriter(str(tmp_path / str(scale))) as writer:
            for step, loss in losses.items():
                writer.add_scalar("train/loss", loss, step)
    command = write.format("$(python -c 'import lib; print(lib.VALUE)')")
    run = bisect([1, 2], "--run", command, "--metric", "loss")

    assert run.findings == [("lib", "regression", "1.0", "1.1")]
    after = run.report["findings"][0]["changes"][0]["after"]
    assert (after["steps"], after["series"]) == ({"loss": [10, 20, 40]}, {"loss": [8, 4, 2]})
    assert f"loss: 3 values from {where}, steps 10 to 40" in run.stdout
    assert "steps 10 to 40" in (run.out / "report.md").read_text()


def test_a_check_with_no_baseline_also_shows_what_was_read(tool, index):
    index.series("lib", [1])
    tool.write("job.py", JOB)
    run = tool("check", "lib", *OPTIONS)
    assert (run.code, "grad_norm: 4 values from the output" in run.stdout) == (0, True)


def test_nan_is_bad_and_a_crash_is_untestable(bisect):
    run = bisect([1, "crash", "nan"])
    (finding,) = run.report["findings"]
    assert (finding["before"], finding["after"], finding["untested"]) == ("1.0", "1.2", ["1.1"])
    assert finding["changes"][0]["after"]["signature"] == "metric not finite"


def test_a_metric_that_never_appears_stops_the_first_probe(bisect):
    run = bisect([1, 1], "--run", "python job.py", "--metric", "gradnorm")
    assert (run.code, len(run.report["probes"])) == (2, 1)
    assert "Seen: loss, grad_norm. Did you mean grad_norm?" in run.stderr
    assert "{'loss': 1.0, 'grad_norm': 0.25}" in run.stderr


def test_a_cell_compares_its_job_with_the_teams_own_stack(tool, index):
    index.series("lib", [1, 1, 0.3])
    tool.write("job.py", JOB)
    tool.write("requirements.txt", "lib==1.0")
    job = 'run = "python job.py"\nmetric = "grad_norm"\nfrom = "requirements.txt"'
    tool.write("version_matrix.toml", f'[cells.job]\nversions.lib = ["1.1", "1.2"]\n{job}')
    run = tool("matrix")
    answers = [p["results"][0]["outcome"] for p in run.report["probes"] if not p["baseline"]]
    assert (run.code, answers) == (1, ["pass", "mismatch"])
    again = tool(*shlex.split(run.results[-1]["reproduce"])[1:])
    assert (again.code, again.results[-1]["signature"]) == (1, "metric off")


def test_the_watch_runs_the_teams_job_on_new_releases(tool, index):
    index.series("lib", [1, 0.3, 0.3])
    tool.write("job.py", JOB)
    job = 'run = "python job.py"\nmetric = "grad_norm"'
    tool.write("version_matrix.toml", f'[watch]\npackages = ["lib"]\n{job}')
    assert tool("watch", "--as-of", "2024-02-01").code == 0
    assert tool("watch").findings == [("lib", "regression", "1.0", "1.1")]


def test_a_fix_is_reproduced_against_the_baseline(tool, index):
    index.series("lib", [1, 2, 1])
    tool.write("job.py", JOB)
    broken, fix = tool("scan", "lib", "1.0", "1.2", *OPTIONS).report["findings"]
    assert (fix["kind"], fix["reproduce"]) == ("fix", broken["reproduce"])


def test_a_slow_drift_is_no_boundary_and_hides_no_jump(bisect):
    run = bisect([1, 1.006, 1.012, 1.4])
    assert (run.code, run.findings) == (0, [("lib", "change", "1.2", "1.3")])


def test_a_slow_drift_alone_is_blamed_on_no_release(bisect):
    run = bisect([1, 1.006, 1.012])
    assert (run.code, run.findings, "drifts in steps" in run.stderr) == (3, [], True)


def test_a_machine_that_gets_busy_is_no_boundary(bisect, tool):
    count_runs = "import lib; runs = open('../runs', 'a'); runs.write('x')"
    tool.write("job.py", f"{count_runs}; print('speed =', 70 if runs.tell() > 4 else 99)")
    run = bisect([1, 1], "--run", "python job.py", "--metric", "speed")
    assert (run.code, run.findings, "disagree" in run.stderr) == (3, [], True)


def test_a_traced_command_that_reaches_no_model_is_named(tool, index):
    index.series("lib", [1, 2])
    run = tool("bisect", "lib", "1.0", "1.1", "--trace", "--run", "python -c 'import lib'")
    assert (run.code, "never called a torch model" in run.stderr) == (2, True)
