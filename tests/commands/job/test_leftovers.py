"""No run of a job is judged by the files of another run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

# Each job below prints "computed" unless it takes that work over from an earlier run.
CACHES = """
import lib, os, sys
file = sys.argv[1]
if not os.path.exists(file):
    os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
    open(file, "w").write("1"), print("computed")
open(file).read()
"""
RESUMES = """
import lib, glob, os
if found := glob.glob("out/checkpoint-*"):
    open(found[0] + "/optimizer.pt").read()
else:
    os.mkdir("out/checkpoint-1"), open("out/checkpoint-1/optimizer.pt", "w"), print("computed")
"""
MARKS = "import lib, os; os.path.exists('done') or os.system('mkdir done; echo computed')"
BESIDE_ITS_CODE = """
import lib, pathlib
file = pathlib.Path(__file__).resolve().with_name("rows.json")
try:
    file.read_text()
except FileNotFoundError:
    file.write_text("1"), print("computed")
"""
# As save_pretrained() does beside TensorBoard's logs.
SAVES = """
import lib, os
os.makedirs("out", exist_ok=True)
[os.path.isfile(f"out/{name}") for name in os.listdir("out")]
open("out/log", "a")
os.system("date > out/weights; date > out/events-$$; mkdir out/checkpoint-$$; echo saved")
"""


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (CACHES, "python job.py features.txt"),
        (CACHES, 'python job.py "$PWD/.cache/deep/features.npy"'),
        (RESUMES, "python job.py"),
        (MARKS, "python job.py"),
        (BESIDE_ITS_CODE, "python job.py"),
        ("import lib", "test -e rows || { date > rows; echo computed; }; python job.py"),
        ("import lib; print('computed')", "python job.py >> all.log; cat all.log"),
    ],
    ids=["cache", "deep cache", "checkpoint", "marker", "beside its code", "shell", "appended"],
)
def test_a_job_that_uses_what_an_earlier_run_left_runs_again_without_it(job, code, line):
    job.write("job.py", code)
    Path("out").mkdir()
    assert job(line).warnings == []
    left = set(Path().rglob("*"))
    result = job(line)
    assert (result.outcome, result.log) == ("pass", "computed\n")
    assert "it ran in a copy of this folder" in result.warnings[0]
    assert set(Path().rglob("*")) == left


@pytest.mark.parametrize("file", ["features.txt", "../elsewhere/features.txt", "../.cache/x.pt"])
def test_a_leftover_that_no_copy_can_leave_out_gives_no_verdict_until_it_is_touched(job, file):
    job.write("job.py", CACHES)
    line = f"python job.py '{Path(file).resolve()}'"
    job(line)
    result = job(line)
    assert (result.outcome, f"{Path(file).name}, which an earlier" in result.message) == (
        "skip",
        True,
    )
    os.utime(file, ns=(time.time_ns(),) * 2)
    assert job(line).outcome == "pass"


def test_a_file_that_the_job_needs_and_cannot_make_is_no_failure_of_the_stack(job):
    job.write("job.py", CACHES)
    job("python job.py rows.bin")
    result = job("python -c 'import lib; open(\"rows.bin\")'")
    assert (result.outcome, "uses rows.bin" in result.message) == ("skip", True)


def test_the_users_own_checkpoint_is_never_left_out(job):
    job.write("job.py", "import lib; open('last.pt').read(); open('last.pt', 'w')")
    job.write("last.pt", "from before any run")
    assert [job("python job.py").outcome for _ in range(2)] == ["pass", "skip"]


@pytest.mark.parametrize(
    "line", ["python job.py >> all.log", "python job.py | tee log; grep saved log"]
)
def test_outputs_that_are_only_written_raise_no_alarm(job, line):
    job.write("job.py", SAVES)
    assert [(run.outcome, run.warnings) for run in map(job, [line] * 3)] == [("pass", [])] * 3


@pytest.mark.parametrize(("library", "outcome"), [("datasets", "pass"), ("lib", "skip")])
def test_only_a_library_that_is_not_under_test_may_keep_a_hidden_cache(job, library, outcome):
    job.write(job.site / library / "cached.py", CACHES)
    file = Path(f"../.cache/{library}/index").resolve()
    job.write("job.py", f"import sys; sys.argv.append('{file}'); import {library}.cached")
    assert [job("python job.py").outcome for _ in range(2)] == ["pass", outcome]


def test_a_config_that_was_edited_during_a_run_is_still_an_input(job):
    job.write("config.json", "1")
    job.write("edit", "cp edit config.json")
    job("sh edit")
    result = job("python -c 'import lib; open(\"config.json\")'")
    assert (result.outcome, result.warnings) == ("pass", [])


def test_runs_side_by_side_get_a_copy_in_which_the_inputs_are_as_they_were(job):
    inputs = {"loss.txt": "old", "data/big": "x" * 2**21, "../above": "1", ".git/HEAD": "main"}
    for name, text in inputs.items():
        job.write(name, text)
    line = "python -c 'import lib' > loss.txt; cat loss.txt ../above .git/HEAD; wc -c < data/big"
    result = job(line, side_by_side=True)
    assert (result.outcome, result.log) == ("pass", f"1main{2**21}\n")
    assert Path("loss.txt").read_text() == "old"


@pytest.mark.parametrize(
    "line",
    [
        "python -c 'import lib' > {outside}",
        "python -c 'import lib' > big",
        "python job.py {outside}",
        "python job.py '{here}/loss'",
    ],
)
def test_a_file_that_runs_side_by_side_still_share_gives_no_verdict(job, line, tmp_path):
    job.write("job.py", CACHES)
    job.write("big", "x" * 2**21)
    result = job(line.format(outside=tmp_path / "loss", here=Path.cwd()), side_by_side=True)
    assert (result.outcome, "--parallel" in result.message) == ("skip", True)


def test_the_next_run_removes_the_folder_of_a_killed_one_and_no_other(job, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    holds = "from driftbisect.workloads.command.scratch import folder\n"
    holds += "with folder() as top: print(top, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", holds], **pipes) as other:
        folder = Path(other.stdout.readline().strip())
        job("true")
        assert folder.exists()
        other.kill()
    job("true")
    assert not folder.exists()
