import subprocess

import pytest

from driftbisect.machine import slurm
from driftbisect.probes.cluster.jobs import Jobs
from driftbisect.util.errors import UsageError

DOWN = (1, "", "slurm_load_jobs error: Unable to contact slurm controller (connect failure)")


@pytest.mark.parametrize(
    ("typed", "gpus"),
    [
        ("--gpus 4", "--gpus-per-node=2"),
        ("--gpus=a100:2", "--gpus-per-node=a100:1"),
        ("-G8", "--gpus-per-node=4"),
        ("--gpus-per-node=4", "--gpus-per-node=4"),
    ],
)
def test_each_node_gets_equally_many_gpus(typed, gpus):
    assert slurm.parse_options(f"{typed} -p a", nodes=2)[:3] == [gpus, "-p", "a"]


@pytest.mark.parametrize("typed", ["--gpus 3", "--export=NONE", "--export ALL,A=1"])
def test_options_that_would_change_results_unseen_are_refused(typed):
    with pytest.raises(UsageError):
        slurm.parse_options(typed, nodes=2)


@pytest.mark.parametrize(
    ("account", "reason", "never"),
    [
        ("lab", "QOSMaxWallDurationPerJobLimit", True),
        ("lab", "AssocMaxGRESPerNode", True),
        ("lab", "QOSMinGRES", True),
        ("lab", "InvalidAccount", True),
        ("(null)", "InvalidAccount", False),
        ("lab", "QOSMaxGRESPerUser", False),
        ("lab", "AssocGrpCpuLimit", False),
        ("lab", "Priority", False),
    ],
)
def test_only_a_limit_on_one_job_is_hopeless(monkeypatch, account, reason, never):
    answer_with(monkeypatch, [(0, f"7 PENDING 0:0 {account} {reason}", "")])
    assert slurm.find("name").never_starts == never


def test_squeue_is_asked_until_the_controller_is_back(monkeypatch):
    answer_with(monkeypatch, [DOWN] * 100 + [(0, "7 RUNNING 0:0 lab None", "")])
    assert slurm.find("name").state == "RUNNING"


def test_a_job_is_neither_cancelled_nor_repeated_when_slurm_stays_silent(monkeypatch, tmp_path):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm, "require", lambda: None)
    monkeypatch.setattr(slurm, "SILENT_SECONDS", -1)
    called = answer_with(monkeypatch, [(0, "", ""), (0, "", ""), DOWN])
    with pytest.raises(slurm.NoAnswer), Jobs([]) as jobs:
        jobs.result("key", int)
    assert called == ["scancel", "sbatch", "squeue"]


def answer_with(monkeypatch, answers):
    called = []

    def run(command, **_):
        called.append(command[0])
        return subprocess.CompletedProcess(command, *answers.pop(0))

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(slurm, "SECONDS_BETWEEN_QUERIES", 0)
    return called
