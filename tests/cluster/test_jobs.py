"""Probes as jobs of a real Slurm, with packages from the tiny index."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from driftbisect.machine.slurm import parse_options
from support.tool import eventually

# Logs each run, and waits while the file `hold` exists.
JOB = """
import os, pathlib, sys, time, lib
shared = pathlib.Path(sys.argv[1])
started = time.time()
(shared / f"{os.environ['SLURM_JOB_ID']}-{started}.started").touch()
while (shared / "hold").exists():
    time.sleep(0.1)
time.sleep(float(sys.argv[2]))
(shared / f"{started}-{time.time()}.ended").touch()
sys.exit(lib.VALUE != 1)
"""
FOUND = [("lib", "regression", "1.1", "1.2")]


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture
def job(login, index, shared):
    index.series("lib", [1, 1, 2, 2, 2])
    login.write("job.py", JOB)
    return lambda seconds=0: ["--run", f"python job.py {shared} {seconds}"]


def hold_first_run(login, shared, *arguments):
    """Start the tool, and return it and its job once that is in the middle of the command."""
    (shared / "hold").touch()
    process = login.start(*arguments)
    eventually(lambda: any(shared.glob("*.started")))
    return process, next(shared.glob("*.started")).name.partition("-")[0]


def test_a_bisect_runs_as_many_releases_at_once_as_it_may(login, job, shared):
    run = login("bisect", "lib", "1.0", "1.4", *job(2), "--slurm", "-p main", "--parallel", 2)
    assert run.findings == FOUND
    assert "--slurm '-p main'" in run.report["findings"][0]["reproduce"]
    times = [tuple(map(float, file.stem.split("-"))) for file in shared.glob("*.ended")]
    assert max(sum(start <= now <= end for start, end in times) for now, _ in times) == 2
    assert not any(Path(login.env["DRIFTBISECT_CACHE"]).glob("slurm/*/"))


@pytest.mark.parametrize("fault", ["requeue", "node failure", "time limit"])
def test_a_fault_of_the_cluster_changes_nothing(login, slurm, job, shared, fault):
    options = "--nodelist=node2 --no-requeue" if fault == "node failure" else ""
    process, number = hold_first_run(login, shared, "check", "lib==1.0", *job(), "--slurm", options)
    if fault == "requeue":
        slurm("scontrol", "requeue", number)
        eventually(lambda: number in slurm.jobs("pending"))
        slurm("scontrol", "update", f"job={number}", "starttime=now")
    elif fault == "node failure":
        slurm("scontrol", "update", "node=node2", "state=down", "reason=test")
        eventually(lambda: number in slurm.jobs("node_fail"))
        slurm("scontrol", "update", "node=node2", "state=resume")
    else:
        slurm("scontrol", "update", f"job={number}", "endtime=now+1")
    eventually(lambda: len(list(shared.glob("*.started"))) == 2, seconds=180)
    (shared / "hold").unlink()
    run = login.finish(process)
    assert (run.code, [result["outcome"] for result in run.results]) == (0, ["pass"])


def test_ctrl_c_cancels_our_jobs_and_no_others(login, slurm, job, shared):
    other = slurm("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600").strip()
    process, number = hold_first_run(login, shared, "check", "lib==1.0", *job(), "--slurm", "")
    process.send_signal(signal.SIGINT)
    assert login.finish(process).code == 3
    eventually(lambda: number in slurm.jobs("cancelled"))
    assert slurm.jobs("pending,running") == {other}


@pytest.mark.parametrize("has_ended", [False, True])
def test_after_a_kill_nothing_is_submitted_twice(login, slurm, job, shared, has_ended):
    command = ["check", "lib==1.0", *job(), "--slurm", ""]
    process, number = hold_first_run(login, shared, *command)
    process.kill()
    login.finish(process)
    submitted = slurm.jobs()
    if has_ended:
        (shared / "hold").unlink()
        eventually(lambda: number in slurm.jobs("completed"))
    process = login.start(*command)
    time.sleep(3)
    (shared / "hold").unlink(missing_ok=True)
    assert login.finish(process).code == 0
    assert slurm.jobs() <= submitted


def test_a_cell_runs_on_the_cluster(login, job, shared):
    login.write("version_matrix.toml", "cells.a = { pins = ['lib==1.2'], slurm = '-p main' }")
    assert login("matrix", *job()).code == 1
    assert len(list(shared.glob("*.started"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partition nowhere", "invalid partition specified: nowhere"),
        ("--partition short --time 5", "would never start"),
        ("--export NONE", "cannot choose variables"),
        ("--wrap true", "cannot have --wrap"),
        ("main", "takes options of sbatch"),
    ],
)
def test_options_that_cannot_work_are_named(login, slurm, job, options, message):
    run = login("check", "lib==1.0", *job(), "--slurm", options)
    assert (run.code, message in run.stderr) == (2, True)
    assert not slurm.jobs("pending,running")


def test_a_cache_that_the_nodes_cannot_see_is_named(login, slurm, job):
    login.env["DRIFTBISECT_CACHE"] = str(slurm.hidden / "cache")
    run = login("check", "lib==1.0", *job(), "--slurm", "")
    assert (run.code, "compute nodes cannot see the cache" in run.stderr) == (2, True)


def test_a_missing_sbatch_is_named(login, job):
    login.env["PATH"] = str(Path(sys.executable).parent)
    run = login("check", "lib==1.0", *job(), "--slurm", "")
    assert (run.code, "--slurm needs sbatch" in run.stderr) == (2, True)


def test_a_job_whose_dependency_has_failed_is_not_waited_for(login, slurm, job):
    failed = slurm("sbatch", "--parsable", "--wait", "-o/dev/null", "--wrap=false").strip()
    run = login("check", "lib==1.0", *job(), "--slurm", f"--dependency=afterok:{failed}")
    assert (run.code, "DependencyNeverSatisfied" in run.stderr) == (2, True)


def test_a_job_outlives_a_restart_of_the_controller(login, slurm, job, shared):
    process, _ = hold_first_run(login, shared, "check", "lib==1.0", *job(), "--slurm", "")
    (slurm.folder / "down").touch()
    slurm("scontrol", "shutdown", "slurmctld")
    time.sleep(45)
    (slurm.folder / "down").unlink()
    eventually(lambda: slurm.jobs("running"))
    (shared / "hold").unlink()
    assert (process.wait(), len(list(shared.glob("*.started")))) == (0, 1)


def test_a_sites_variables_change_nothing(login, index):
    index.series("lib", [1])
    login.env |= {"SBATCH_EXPORT": "NONE", "SBATCH_CLUSTERS": "other", "SBATCH_ARRAY_INX": "0-3"}
    login.env |= {"SBATCH_WAIT": "1", "MINE": "set"}
    line = """python -c 'import lib, os; assert "SLURM_ARRAY_TASK_ID" not in os.environ'"""
    run = login("check", "lib==1.0", "--run", f'{line} && test "$MINE" = set', "--slurm", "")
    assert run.code == 0


def test_a_site_that_filters_scancel_cannot_keep_our_jobs(login, slurm, job, shared):
    login.env["SCANCEL_PARTITION"] = "short"
    process, ours = hold_first_run(login, shared, "check", "lib==1.0", *job(), "--slurm", "")
    process.send_signal(signal.SIGINT)
    process.wait()
    eventually(lambda: ours in slurm.jobs("cancelled"))


def test_another_node_gets_its_own_share_of_a_total_of_gpus(login, shared):
    launch = (
        "import subprocess; from driftbisect.machine import slurm; (peer,) = slurm.peers(); "
        'subprocess.run([*peer.launcher, "printenv", "SLURM_GPUS_ON_NODE"])'
    )
    sbatch = ["sbatch", "--wait", *parse_options("--gpus 4", nodes=2), f"--output={shared}/said"]
    subprocess.run([*sbatch, f"--wrap={sys.executable} -c '{launch}'"], env=login.env, check=True)
    assert (shared / "said").read_text().split() == ["2"]


def test_a_key_that_only_the_node_sees_is_in_no_report(login, index):
    index.series("lib", [1])
    login.write("job.py", "import os; exit(os.environ['MY_TOKEN'])")
    job = "MY_TOKEN=$(echo d0c5a3e6f8b1c4a9 | rev) python job.py"
    run = login("check", "lib==1.0", "--run", job, "--slurm", "")
    (log,) = (run.out / "logs").iterdir()
    assert log.read_text().strip() == "***"
