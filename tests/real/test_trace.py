"""--trace on real jobs, with a planted fault in each phase."""

import re
import shutil
from pathlib import Path

import pytest

from driftbisect.workloads.command.tracing.baseline import TraceBaseline
from support.stack import RECENT, SHARED

pytestmark = pytest.mark.real
LAYER = "model.layers.1.mlp.down_proj"
FAULTS = {
    "data2": (2, "data", None),
    "init": (1, "init", LAYER),
    "forward2": (2, "forward", LAYER),
    "backward3": (3, "backward", LAYER),
    "update2": (2, "update", LAYER),
}
STACK = ["deepspeed==0.14.1", *SHARED]


@pytest.fixture
def traced(real):
    """Runs the job once, and returns its result."""
    shutil.copy(Path(__file__).with_name("traced") / "job.py", real.folder)

    def run(line, stack=STACK, options=("--trace",)):
        run = real("check", *stack, "--timeout", 200, "--run", line, *options)
        (result,) = run.results
        assert result["outcome"] == "pass"
        return {**result, "log": "".join(log.read_text() for log in run.out.glob("logs/*"))}

    return run


def compared(good, bad):
    return TraceBaseline("good", (good["trace"],)).compare(good["trace"], bad["trace"])


def place(good, bad):
    found = compared(good, bad).distance().divergence
    return found and (found.step, found.phase, found.module)


def test_each_planted_fault_is_located(traced):
    good = traced("python job.py plain")
    assert {
        fault: place(good, traced(f"python job.py plain {fault}")) for fault in FAULTS
    } == FAULTS
    assert place(good, traced("python job.py plain no_checkpointing")) is None


@pytest.mark.slow
def test_tracing_changes_no_number_and_seeds_a_job_that_has_no_seed(traced):
    with_trace = traced("python job.py plain print")
    without = traced("python job.py plain print", options=())
    sums = [re.findall("checksum .*", result["log"]) for result in (with_trace, without)]
    assert sums[0] == sums[1] and len(sums[0]) == 3

    one, other = (traced("python job.py unseeded") for _ in range(2))
    assert one["trace"] == other["trace"]
    assert any("seeded for it" in note for note in compared(one, other).notes())
    assert not any("seeded" in note for note in compared(with_trace, with_trace).notes())


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "torchrun --nproc_per_node 2 job.py fsdp1",
        "torchrun --nproc_per_node 2 job.py fsdp2",
        "DS_ACCELERATOR=cpu deepspeed --num_accelerators 2 job.py zero3",
        "accelerate launch --multi_gpu --num_processes 2 job.py accelerate",
    ],
)
def test_faults_on_the_second_rank_are_located_under_each_launcher(traced, line):
    stack = [*RECENT, "--with=datasets", "--with=peft"]
    good = traced(line, stack)
    for fault in ("forward2", "backward3"):
        found = compared(good, traced(f"{line} {fault}", stack)).distance().divergence
        assert (found.step, found.phase, found.module, found.rank) == (*FAULTS[fault], 1)
    assert place(good, traced(f"{line} init", stack))[:2] == (1, "init")


@pytest.mark.slow
def test_a_change_of_yarn_is_located_in_a_job_that_asserts_nothing(real):
    real.write(
        "job.py",
        "import torch, transformers\n"
        "scaling = {'rope_type': 'yarn', 'factor': 4.0, 'original_max_position_embeddings': 256}\n"
        "config = transformers.LlamaConfig(\n"
        "    vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2,\n"
        "    num_attention_heads=2, max_position_embeddings=320, rope_scaling=scaling)\n"
        "transformers.LlamaForCausalLM(config)(torch.arange(64)[None])",
    )
    options = ["--with", "torch==2.5.1", "--device", "cpu", "--trace", "--run", "python job.py"]
    run = real("bisect", "transformers", "4.50.3", "4.51.0", *options)
    assert [finding["after"] for finding in run.report["findings"]] == ["4.51.0"]
    assert run.report["divergence"]["module"] == "model.rotary_emb"
