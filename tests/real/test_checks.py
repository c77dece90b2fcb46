"""The checks on real releases."""

import json
import re
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from driftbisect.util.paths import CHECKS
from support.stack import SHARED

pytestmark = pytest.mark.real


def test_quick_passes_but_for_three_upstream_bugs(real):
    run = real("check", "deepspeed==0.14.1", *SHARED)
    assert sum(result["outcome"] == "pass" for result in run.results) > 40
    ran = [r for r in run.results if r["outcome"] != "skip"]
    assert {r["case"]: r["signature"] for r in ran if r["outcome"] != "pass"} == {
        # FP16_UnfusedOptimizer reports the norm of the scaled gradients,
        "zero[stage0,fp16,sgd,accum4,ranks2]": "grad_norm off",
        # and takes an optimizer step when it is created.
        "zero[stage0,fp16,adamw,accum4,ranks2]": "weights off",
        # accelerate lets each rank shuffle by its own seed.
        "dataloader[shuffled,ranks2]": "rows_seen off",
    }


@pytest.fixture
def planted(real):
    real.write("version_matrix.toml", f"checks = ['{Path(__file__).with_name('planted')}']")
    return lambda cases: real("check", "deepspeed==0.14.1", "-k", cases, *SHARED)


@pytest.mark.slow
def test_the_gpu_checks_decide_rightly_without_their_kernels(planted):
    failing = {
        r["case"]: r["signature"] for r in planted("kernelless").results if r["outcome"] != "pass"
    }
    assert failing == {
        "kernelless[gptj,bf16,ranks1,shifted_position]": "decode off",
        "kernelless[llama,stage2,fp16,ranks1,stale_weights]": "prefill off",
    }


@pytest.mark.slow
def test_an_op_is_built_once_for_each_state_of_its_sources(planted):
    run = planted("building")
    logs = [(run.out / result["log_file"]).read_text() for result in run.results]
    ops = [re.findall(r"driftbisect: (tiny-\w+) (built|from the cache)", log) for log in logs]
    assert run.code == 0
    assert ops[2] == [(ops[0][0][0], "from the cache")]
    assert ops[1][0][0] != ops[0][0][0]


def test_every_planted_fault_is_caught(planted):
    run = planted("faulty")
    outcomes = {case: result["outcome"] for case, result in run.by_case.items()}
    assert outcomes.pop("faulty[zero,other_stage]") == "skip"
    assert outcomes == {case: "pass" if "none" in case else "mismatch" for case in outcomes}
    assert "moved 1.1 times" in run.by_case["faulty[zero,scaled_gradient]"]["message"]
    checks = {file.stem for file in CHECKS.glob("*.py")} - {"injection", "hybrid"}
    checks -= {"defaults", "drift"}  # test_drift.py plants changes in these
    # test_planted_faults.py plants faults in these.
    checks -= {"dpo", "evaluation", "grpo", "packing", "sft", "tokenizer", "tuning"}
    checks -= {"fsdp", "optimizers", "pipeline_stages", "saving", "schedules", "sequence_parallel"}
    checks -= {"compiled", "kernels", "loading", "losses", "memory", "other_trainers", "quantized"}
    assert {f"faulty[{check},none]" for check in checks} <= outcomes.keys()


def test_the_users_own_model_and_files_are_checked(real):
    fields = {"model_type": "gpt2", "n_layer": 12, "n_embd": 64, "n_head": 4}
    real.write("my model/config.json", json.dumps(fields))
    zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": 5e5}
    mine = {"train_batch_size": 512, "optimizer": {"type": "AdamW"}, "zero_optimization": zero}
    real.write("my zero.json", json.dumps(mine))
    real.write("launch.yaml", "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 3}")
    files = ["--ds-config", "my zero.json", "--accelerate-config", "launch.yaml"]
    run = real("check", "deepspeed==0.14.1", "--model", "my model", "--layers", 2, *files, *SHARED)
    assert {case: result["outcome"] for case, result in run.by_case.items()} == {
        "accelerator[launch.yaml,fp32,accum4,ranks2]": "pass",
        "accelerator[launch.yaml,fp32,accum4,ranks2,clip]": "pass",
        "trainer[launch.yaml,fp32,accum2,ranks2,no_first_label]": "pass",
        "trainer[launch.yaml,bf16,accum2,ranks2,no_first_label]": "pass",
        "trainer[my_zero.json,fp32,accum2,ranks2]": "pass",
        "zero[my_zero.json,fp32,accum4,ranks2]": "pass",
    }


@pytest.mark.slow
def test_a_files_settings_are_applied_or_named(real):
    real.write("half.json", '{communication_data_type: "bf16", zero_optimization: {stage: "auto"}}')
    real.write("autocast.json", '{"torch_autocast": {"enabled": true, "dtype": "bfloat16"}}')
    section = "{zero_stage: 3, zero3_init_flag: true}"
    real.write("init.yaml", f"distributed_type: DEEPSPEED\ndeepspeed_config: {section}")
    real.write("fp8.yaml", "distributed_type: MULTI_GPU\nmixed_precision: fp8")
    real.write("ds_configs/broken.json", "{")
    files = [f"--ds-config={name}.json" for name in ("half", "autocast")]
    files += [f"--accelerate-config={name}.yaml" for name in ("init", "fp8")]
    half = "zero[half.json,fp32,accum4,ranks2,stage2]"
    init = "accelerator[init.yaml,fp32,accum4,ranks2]"
    skips = {
        "zero[autocast.json,bf16,accum4,ranks2]": "this release has no option torch_autocast",
        "zero[broken.json,fp32,accum4,ranks2]": "broken.json is not valid JSON",
        "accelerator[fp8.yaml,fp32,accum4,ranks2]": "cannot apply the file's mixed_precision: fp8",
    }
    cases = " or ".join([half, init, *skips])
    results = real("check", "deepspeed==0.14.1", "-k", cases, *files, *SHARED).by_case
    assert (results[half]["outcome"], results[init]["outcome"]) == ("pass", "pass")
    assert results[half]["error"] > 1e-4  # so the gradients did go through bf16
    for case, reason in skips.items():
        assert (results[case]["outcome"], reason in results[case]["message"]) == ("skip", True)


@pytest.mark.slow
def test_trainer_takes_more_rows_than_the_model_has_tokens(real):
    check = "from _bundled.trainer import Epochs\nFULL = [Epochs('plain', 4, rows=96, ranks=1)]"
    real.write("mine/many_rows.py", check)
    real.write("mine/_bundled.py", (Path(__file__).parent / "planted/_bundled.py").read_text())
    real.write("version_matrix.toml", "checks = ['mine']")
    run = real("check", "deepspeed==0.14.1", "-k", "many_rows", *SHARED)
    assert [result["outcome"] for result in run.results] == ["pass"]


@pytest.mark.slow
def test_a_whole_run_on_the_users_data_reaches_tensorboard(real):
    real.write("my data.jsonl", json.dumps({"text": Path(__file__).read_text()}))
    own = 'dataset = "my data.jsonl"\nsteps = 16\naxes.decay = { weight_decay = 0.0 }'
    real.write("version_matrix.toml", f"[convergence]\n{own}")
    case = "convergence[stage2,fp32,ranks2,decay]"
    run = real("check", "deepspeed==0.14.1", "-k", case, *SHARED)
    assert run.code == 0

    logs = EventMultiplexer().AddRunsFromDirectory(str(run.out / "tensorboard")).Reload()
    curves = {name: [point.value for point in logs.Scalars(name, "loss")] for name in logs.Runs()}
    loss = run.by_case[case]["training"][0]["loss"]
    assert curves["deepspeed-0-14-1/convergence-stage2-fp32-ranks2-decay"] == pytest.approx(loss)
    assert [len(curve) for curve in curves.values()] == [16] * 4


def test_a_bisect_of_datasets_needs_no_torch(real):
    run = real("bisect", "datasets", "3.2.0", "3.3.0", "--device", "cpu", "--rerun")
    assert run.findings == [("datasets", "regression", "3.2.0", "3.3.0")]
    assert not any("torch" in probe["versions"] for probe in run.report["probes"])


@pytest.mark.slow
def test_a_bisect_finds_the_two_fixes_and_no_cpu_artefact(real):
    adamw, bf16, stage1 = (
        f"zero[{labels},accum1,ranks2]"
        for labels in ("stage2,fp32,adamw", "stage0,bf16,sgd", "stage1,fp32,sgd")
    )
    cases = f"{adamw} or {bf16} or {stage1}"
    run = real("bisect", "deepspeed", "0.12.6", "0.14.1", "-k", cases, *SHARED)
    assert run.code == 0
    assert [(f["kind"], f["after"], f["cases"], f["untested"]) for f in run.report["findings"]] == [
        ("fix", "0.13.2", [adamw], []),
        ("fix", "0.13.3", [bf16], []),
    ]
