"""A file lock stands for a GPU in exclusive mode: a process holds it until it ends."""

import fcntl
import os
from dataclasses import dataclass

import pytest

from harness import Case, trace
from harness.runner import schedule
from harness.runner.run_case import Storage


@dataclass(frozen=True)
class OnTheGpu(Case):
    lock: str = ""
    ranks: int = 1
    needs = ()

    def reference(self, device):
        return trace.of(value=[1.0])

    def control(self, device):
        return self.subject(0, device)

    def subject(self, rank, device):
        fcntl.flock(os.open(self.lock, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        return self.reference(device)


@pytest.mark.parametrize(("exclusive", "passes"), [(True, True), (False, False)])
def test_the_plain_run_has_ended_before_a_rank_starts(tmp_path, monkeypatch, exclusive, passes):
    if exclusive:
        monkeypatch.setenv("DRIFTBISECT_EXCLUSIVE_GPUS", "1")
    cases = {"one": OnTheGpu(str(tmp_path / "gpu"))}
    verdicts = dict(schedule.run(cases, schedule.Limits([], 1, 10), Storage()))
    assert (verdicts["one"].outcome == "pass") == passes, verdicts["one"].message


def test_ranks_that_would_share_a_gpu_are_skipped(monkeypatch):
    monkeypatch.setenv("DRIFTBISECT_EXCLUSIVE_GPUS", "1")
    monkeypatch.setattr(OnTheGpu, "needs", ("torch",))
    verdicts = dict(
        schedule.run({"two": OnTheGpu(ranks=2)}, schedule.Limits(["0"], 6, 10), Storage())
    )
    assert (verdicts["two"].outcome, "exclusive" in verdicts["two"].message) == ("skip", True)
