"""DeepSpeed's documented options that can change its arithmetic, and where each applies."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...cases import Skip
from ...ds_config import Config, autocast_dtype, lookup
from ...stack import deepspeed


@dataclass(frozen=True)
class Option:
    """A piece of config, with the ZeRO stages and the dtype in which it has an effect."""

    config: Config
    stages: tuple[int, ...]
    dtype: str = "fp32"


def _zero(*stages: int, **options: Any) -> Option:
    return Option({"zero_optimization": options}, stages)


OPTIONS = {
    "small_buckets": _zero(1, 2, 3, reduce_bucket_size=500, allgather_bucket_size=500),
    "one_bucket": _zero(1, 2, 3, reduce_bucket_size=1_000_000),
    "overlap_comm": _zero(1, 2, overlap_comm=True),
    "no_overlap_comm": _zero(3, overlap_comm=False),
    "no_reduce_scatter": _zero(1, 2, 3, reduce_scatter=False),
    "scattered_gradients": _zero(1, 2, 3, contiguous_gradients=False),
    "round_robin": _zero(1, 2, round_robin_gradients=True),
    "single_rank_buckets": _zero(2, use_multi_rank_bucket_allreduce=False),
    "sub_groups": _zero(3, sub_group_size=2000),
    "few_live": _zero(3, stage3_max_live_parameters=1000, stage3_max_reuse_distance=0),
    "all_persistent": _zero(3, stage3_param_persistence_threshold=1_000_000),
    "offload_param": _zero(3, offload_param={"device": "cpu"}),
    "broadcast_partitions": _zero(1, 2, allgather_partitions=False),
    "aligned": _zero(1, 2, parameter_alignment=True),
    "no_prefetch": _zero(3, stage3_prefetch_bucket_size=0),
    "some_persistent": _zero(
        3, stage3_param_persistence_threshold=1_000_000, stage3_model_persistence_threshold=5000
    ),
    "whole_modules": _zero(3, stage3_module_granularity_threshold=10_000),
    "fetch_by_all_reduce": _zero(3, stage3_use_all_reduce_for_fetch_params=True),
    "fetch_one_by_one": _zero(3, stage3_allgather_sequential=True),
    "plain_linear": _zero(3, memory_efficient_linear=False),
    "no_unused_parameters": _zero(2, ignore_unused_parameters=False),
    "secondary_partition": _zero(3, zero_hpz_partition_size=2),
    "leaf_layers": _zero(3, leaf_module={"name_suffixes": ["mlp"]}),
    "no_all_gather": Option({"disable_allgather": True}, (1,)),
    "sanity_checks": _zero(3, enable_sanity_checks=True),
    "timed": Option({"wall_clock_breakdown": True}, (0, 2)),
    "no_gc": Option({"disable_python_gc": True}, (3,)),
    "sparse_gradients": Option({"sparse_gradients": True}, (0,)),
    "prescale": Option({"prescale_gradients": True}, (0,)),
    "predivide": Option({"gradient_predivide_factor": 4.0}, (0, 1, 2, 3)),
    "wide_accumulation": Option({"data_types": {"grad_accum_dtype": "fp32"}}, (0, 1, 2, 3), "bf16"),
    "wide_communication": Option({"communication_data_type": "fp32"}, (0, 2, 3), "bf16"),
    "immediate_update": Option({"bf16": {"immediate_grad_update": True}}, (0,), "bf16"),
    "immediate_wide_update": Option(
        {"bf16": {"immediate_grad_update": True}, "data_types": {"grad_accum_dtype": "fp32"}},
        (1,),
        "bf16",
    ),
}


# With any of these, DeepSpeed is meant to compute something other than what plain PyTorch does.
_NO_PLAIN_EQUIVALENT = (
    "amp.enabled",
    "bf16.bf16_master_weights_and_grads",
    "bf16.bf16_optimizer_states",
    "curriculum_learning.enabled",
    "data_efficiency.enabled",
    "fp16.fp16_master_weights_and_grads",
    "progressive_layer_drop.enabled",
    "quantize_training.enabled",
    "weight_quantization",
    "zero_optimization.zenflow",
    "zero_optimization.zero_quantized_gradients",
    "zero_optimization.zero_quantized_nontrainable_weights",
    "zero_optimization.zero_quantized_weights",
)
# These act only through calls that the user's own script makes, so a case would ignore them.
_NEED_THE_USERS_SCRIPT = ("compression_training", "compile.deepcompile", "sparse_attention")


def require_checkable(config: Config) -> None:
    """Skip the case if its file is unreadable, or asks for something that no case can judge."""
    if "unreadable" in config:
        raise Skip(config["unreadable"])
    if keys := [key for key in _NO_PLAIN_EQUIVALENT if lookup(config, key)]:
        raise Skip(f"plain PyTorch has no equivalent of the file's {', '.join(keys)}")
    if keys := [key for key in _NEED_THE_USERS_SCRIPT if lookup(config, key)]:
        raise Skip(f"the checks cannot apply the file's {', '.join(keys)}")
    if autocast_dtype(config) == "fp16":
        # Its scaler starts at 65536 and skips the steps that overflow, unlike the plain runs.
        raise Skip("with torch_autocast in fp16, DeepSpeed chooses a loss scale of its own")
    if autocast_dtype(config):
        require({"torch_autocast": None})


def require(config: Config) -> Config:
    """Return the config, or skip the case if the release's source does not mention one of its keys.

    DeepSpeed ignores most keys that it does not know, and a pass would then prove nothing.
    """
    runtime = Path(deepspeed.__file__).with_name("runtime")
    # The pattern matches config.py, constants.py and their like.
    files = [*runtime.glob("*con[fs]*.py"), *runtime.glob("zero/*con[fs]*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    for key, value in config.items():
        if key not in source:
            raise Skip(f"this release has no option {key}")
        if isinstance(value, dict):
            require(value)
    return config
