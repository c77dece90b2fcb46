"""The checks as jobs of a real Slurm, on real releases."""

from pathlib import Path

from support.stack import SHARED
from support.tool import eventually

ADAMW = "zero[stage2,fp32,adamw,accum1,ranks2]"
# The ranks that a job runs on its second node scale their gradients.
ON_THE_SECOND_NODE = """
import os
from dataclasses import dataclass
from harness.stack import deepspeed
from _bundled.zero import Zero

@dataclass(frozen=True)
class Planted(Zero):
    def subject(self, rank, device):
        if os.environ["SLURMD_NODENAME"] == "node2":
            backward = deepspeed.DeepSpeedEngine.backward
            deepspeed.DeepSpeedEngine.backward = lambda engine, loss: backward(engine, 1.1 * loss)
        return super().subject(rank, device)

FULL = [Planted(2, "fp32", "sgd", 4, 2)]
"""


def test_a_bisect_names_the_fix_although_a_job_is_requeued(real, slurm):
    before = slurm.jobs()
    process = real.start(
        "bisect", "deepspeed", "0.13.1", "0.13.2", "-k", ADAMW, *SHARED, "--slurm="
    )
    # The first job only describes the node.
    eventually(lambda: len(slurm.jobs() - before) == 2 and slurm.jobs("running"), seconds=900)
    (number,) = slurm.jobs("running")
    slurm("scontrol", "requeue", number)
    eventually(lambda: number in slurm.jobs("pending"))
    slurm("scontrol", "update", f"job={number}", "starttime=now")
    run = real.finish(process)
    assert "Restarts=1" in slurm("scontrol", "show", "job", number)
    assert run.findings == [("deepspeed", "fix", "0.13.1", "0.13.2")]
    assert {result["outcome"] for result in run.results} == {"pass", "mismatch"}


def test_cases_pass_on_two_nodes_and_a_fault_on_the_second_fails(real):
    real.write("mine/planted.py", ON_THE_SECOND_NODE)
    real.write(
        "mine/_bundled.py", (Path(__file__).parents[1] / "real/planted/_bundled.py").read_text()
    )
    real.write("version_matrix.toml", "checks = ['mine']")
    cases = f"{ADAMW} or hpz or hsdp_by_node or planted"
    stack = ["deepspeed==0.20.3", "transformers==5.27.1", "--as-of=2026-12-24", "--rerun"]
    run = real("check", *stack, "-k", cases, "--slurm=", "--nodes", 2)
    assert {case: result["outcome"] for case, result in run.by_case.items()} == {
        ADAMW: "pass",
        "zero[stage3,fp32,sgd,accum4,ranks4,hpz]": "pass",
        "zero[stage3,bf16,adamw,accum4,ranks4,clip,hpz]": "pass",
        "fsdp[fsdp1,torch,fp32,accum2,ranks4,clip,hsdp_by_node]": "pass",
        "fsdp[fsdp2,torch,fp32,accum2,ranks4,clip,hsdp_by_node]": "pass",
        "planted[stage2,fp32,sgd,accum4,ranks2]": "mismatch",
    }
