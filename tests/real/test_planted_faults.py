"""Checks with deliberate faults in their libraries, on real releases."""

from pathlib import Path

import pytest

from support.stack import RECENT, SHARED

pytestmark = pytest.mark.real

FSDP_FILE = """distributed_type: FSDP
mixed_precision: bf16
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: Qwen3DecoderLayer
  fsdp_activation_checkpointing: true
  fsdp_cpu_ram_efficient_loading: true
  fsdp_offload_params: false
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
"""


def right_outcome(case):
    if case.endswith(",none]"):
        return "pass"
    is_switched_off = case.endswith((",falls_back_to_ddp]", ",no_checkpointing]", ",switched_off]"))
    return "skip" if is_switched_off else "mismatch"


@pytest.mark.parametrize(
    ("stack", "cases"),
    [
        pytest.param(["deepspeed==0.14.1", *SHARED], "wrong_parallel[old_", id="old"),
        pytest.param(RECENT, "wrong_parallel and not old_", id="recent", marks=pytest.mark.slow),
        pytest.param(["deepspeed==0.14.1", *SHARED], "wasteful", id="memory"),
        pytest.param(["deepspeed==0.14.1", *SHARED], "wrong_models[old_", id="models"),
        pytest.param(
            [*RECENT, "liger-kernel==0.8.7", "bitsandbytes==0.51.0"],
            "wrong_models and not gpu_",
            id="kernels",
            marks=pytest.mark.slow,
        ),
        pytest.param(RECENT, "wrong_tuning", id="tuning", marks=pytest.mark.slow),
    ],
)
def test_every_planted_fault_is_caught(real, stack, cases):
    real.write("version_matrix.toml", f"checks = ['{Path(__file__).with_name('planted')}']")
    outcomes = {r["case"]: r["outcome"] for r in real("check", *stack, "-k", cases).results}
    assert "mismatch" in outcomes.values()
    assert outcomes == {case: right_outcome(case) for case in outcomes}


@pytest.mark.slow
def test_the_users_fsdp_file_selects_its_own_cases(real):
    real.write("fsdp.yaml", FSDP_FILE)
    run = real("check", *RECENT, "--accelerate-config", "fsdp.yaml")
    assert {case: result["outcome"] for case, result in run.by_case.items()} == {
        "fsdp[fsdp.yaml,accelerate,bf16,accum2,ranks2]": "pass",
        "fsdp[fsdp.yaml,accelerate,bf16,accum2,ranks2,clip]": "pass",
        "fsdp[fsdp.yaml,trainer,bf16,accum2,ranks2,clip]": "pass",
    }
