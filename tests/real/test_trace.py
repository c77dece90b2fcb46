"""--trace on real jobs, with a planted fault in each phase."""

import re
import shutil
from pathlib import Path

import pytest

from driftbisect.workloads.command.tracing import description, job_trace
from driftbisect.workloads.command.tracing.divergence import TracePair
from driftbisect.workloads.command.tracing.rerun import Rerun
from support.index import wheel
from support.stack import RECENT, SHARED
from support.tool import alive, eventually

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

    def run(line, stack=STACK, options=("--trace", "--follow", 0)):
        run = real("check", *stack, "--timeout", 200, "--run", line, *options)
        (result,) = run.results
        assert result["outcome"] == "pass" or result["violations"]
        return {**result, "log": "".join(log.read_text() for log in run.out.glob("logs/*"))}

    return run


def compared(good, bad):
    return TracePair(*(job_trace.stored(result["trace"]) for result in (good, bad)), {})


def place(good, bad):
    found = description.distance(compared(good, bad)).divergence
    return found and (found.step, found.phase, found.module)


@pytest.mark.slow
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
    assert len({job_trace.traced_steps_of(result["trace"]) for result in (one, other)}) == 1
    assert any("seeded for it" in note for note in description.notes(compared(one, other)))
    assert not any("seeded" in note for note in description.notes(compared(with_trace, with_trace)))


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
        found = description.distance(compared(good, traced(f"{line} {fault}", stack))).divergence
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
    named = [code["function"] for code in run.report["findings"][0]["changed_code"]]
    assert "_compute_yarn_parameters" in named[:5]


LIBRARY = """
import torch
def step(model, optimizer, batches):
    for batch in batches:
        (loss(model, batch) / len(batches)).backward()
    optimizer.step()
    optimizer.zero_grad()
def loss(model, batch):
    return model(batch).pow(2).mean()
"""
USES_THE_LIBRARY = """
import lib, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    lib.step(model, optimizer, torch.randn(2, 8, 4))
"""


def test_a_fix_is_green_and_its_function_is_named(real):
    keeps_the_last = LIBRARY.replace(
        "        (loss", "        optimizer.zero_grad()  # <b>\n        (loss"
    )
    for version, code in (("1.0", keeps_the_last), ("1.1", LIBRARY)):
        file = real.write(f"wheels/lib-{version}-py3-none-any.whl", "")
        file.write_bytes(wheel("lib", version, {"lib/__init__.py": code}))
        real.write(f"{version}.txt", f"--find-links wheels\nlib=={version}\ntorch==2.2.2\nnumpy<2")
    real.write("job.py", USES_THE_LIBRARY)
    options = ["--device", "cpu", "--trace", "--follow", 0.2, "--run", "python job.py"]
    run = real("compare", "1.0.txt", "1.1.txt", *options)

    (finding,), (violation,) = run.report["findings"], run.report["violations"]
    assert (run.code, run.report["differences"][0]["kind"], finding["kind"]) == (0, "better", "fix")
    assert (violation["stack"], violation["rule"], violation["step"]) == ("1.0.txt", "gradient", 1)
    assert [(c["file"], c["function"]) for c in finding["changed_code"]] == [
        ("lib/__init__.py", "step")
    ]
    assert "It was stopped after the 0.2 s of --follow" in run.stdout
    assert "-        optimizer.zero_grad()  # &lt;b&gt;" in (run.out / "report.html").read_text()


SAVES = """
import os, sys, time, safetensors.torch, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(4):
    model(torch.ones(4)).sum().backward(), optimizer.step(), optimizer.zero_grad()
for folder in ("out", sys.argv[1]):
    os.mkdir(f"{folder}/checkpoint-4")
    for name in ("model.pt", "checkpoint-4/model.pt"):
        torch.save(model.state_dict(), f"{folder}/{name}")
    safetensors.torch.save_file(model.state_dict(), f"{folder}/model.safetensors")
    assert torch.load(f"{folder}/model.pt")["bias"].equal(model.bias)
    assert safetensors.torch.load_file(f"{folder}/model.safetensors")["bias"].equal(model.bias)
open(sys.argv[2], "w").write(f"{os.getpid()} ")
time.sleep(float(sys.argv[3]))
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_checkpoint_is_left_as_it_was(real, tmp_path_factory, is_killed):
    elsewhere, saved = tmp_path_factory.mktemp("elsewhere"), tmp_path_factory.mktemp("a") / "saved"
    real.write("job.py", SAVES)
    content = "real weights" * 100_000
    names = "model.pt", "model.safetensors"
    files = [
        real.write(f"{folder}/{name}", content) for folder in ("out", elsewhere) for name in names
    ]
    line = f"python job.py {elsewhere} {saved} {100 * is_killed}"
    process = real.start("check", *STACK, "--trace", "--run", line)
    if is_killed:
        eventually(lambda: saved.exists() and saved.read_text(), seconds=300)
        process.kill()
        eventually(lambda: not alive(saved.read_text()))
    run = real.finish(process)
    assert all(file.read_text() == content for file in files)
    assert not (real.folder / "out" / "checkpoint-4").exists()
    if not is_killed:
        assert run.code == 0 and "a save in 1 step" in run.stdout
        assert not (elsewhere / "checkpoint-4").exists()


@pytest.mark.slow
def test_torch_1_13_is_traced_without_its_updates(real):
    shutil.copy(Path(__file__).with_name("traced") / "unusual.py", real.folder)
    stack = "torch==1.13.1", "--with", "numpy<2", "--device", "cpu"
    run = real("check", *stack, "--trace", "--run", "python unusual.py resumed")
    assert (run.code, "no optimizer stepped" in run.stdout) == (0, True)
    assert job_trace.stored(run.results[0]["trace"]).of_kind("gradient")


@pytest.mark.slow
def test_spawned_ranks_draw_different_numbers(real):
    shutil.copy(Path(__file__).with_name("traced") / "unusual.py", real.folder)
    run = real("check", *STACK, "--trace", "--run", "python unusual.py spawned")
    inputs = dict(job_trace.stored(run.results[0]["trace"]).of_kind("input"))
    assert {key.rank for key in inputs} == {0, 1}
    assert len({record.values for record in inputs.values()}) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        *("trainer", "lora", "experts", "dpo", "grpo", "fsdp1", "ddp-fp16"),
        *("zero0-fp32", "zero1", "zero2", "zero3", "zero2-fp16"),
    ],
)
def test_a_healthy_job_breaks_no_rule_in_half_precision_or_in_float32(forked_library_jobs, way):
    half = forked_library_jobs.run("healthy.py", way, ranks=2)
    assert half.outcome == "pass", half.message
    for result in (half, forked_library_jobs.rerun(half.trace, Rerun(float32=True))):
        assert result.outcome == "pass", result.message
        assert {"gradient", "update", "data", "moves"}.isdisjoint(result.rules_not_judged)
