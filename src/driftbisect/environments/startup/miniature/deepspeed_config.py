"""Cuts a DeepSpeed config, in step with the job's other settings."""

from __future__ import annotations

import copy
import importlib
from pathlib import Path
from typing import Any

from ..patching import Function, wrap_on_import
from . import models, ranks, settings, sharding
from .reporting import ON_A_GPU, altered, gave_way

# A weight of fewer values is never partitioned in ZeRO-3, and by default no tiny layer would be.
_DEFAULT_THRESHOLD, _MOST_THRESHOLD = 100_000, 640
_DEFAULT_BUCKET, _TINY_WIDTH = 500_000_000, 64
# From a higher loss scale, every step of a short run may overflow.
_DEFAULT_SCALE_POWER, _MOST_SCALE_POWER = 16, 10


def install() -> None:
    wrap_on_import("accelerate.utils.deepspeed", "HfDeepSpeedConfig.__init__", _read_by_accelerate)
    wrap_on_import("deepspeed.runtime.config", "DeepSpeedConfig.__init__", _read_by_deepspeed)


def _read_by_accelerate(usual: Function, holder: Any, *arguments: Any, **options: Any) -> None:
    usual(holder, *arguments, **options)
    sharding.expect("DeepSpeed")
    _cut(holder.config)
    parameters = holder.config.get("scheduler", {}).get("params", {})
    if "total_num_steps" in parameters:
        parameters["total_num_steps"] = "auto"  # Trainer insists that it is its own count


def _read_by_deepspeed(
    usual: Function, holder: Any, config: Any, *rest: Any, **options: Any
) -> None:
    if not isinstance(config, dict) and Path(config).is_file():
        config = importlib.import_module("hjson").loads(Path(config).read_text("utf-8"))
    if isinstance(config, dict):
        config = copy.copy(config)
        _cut(config)
        if isinstance(zero := config.get("zero_optimization"), dict) and models.trained_in_full:
            config["zero_optimization"] = _with_several_buckets(zero, max(models.trained_in_full))
    usual(holder, config, *rest, **options)


def _cut(config: dict[str, Any]) -> None:
    if isinstance(config.get("train_batch_size"), int):
        if config.get("train_micro_batch_size_per_gpu") == "auto":
            config["train_batch_size"] = "auto"
        elif "train_micro_batch_size_per_gpu" not in config:
            batches = config.get("gradient_accumulation_steps")
            per_step = ranks.asked() * (batches if isinstance(batches, int) else 1)
            config["train_micro_batch_size_per_gpu"] = max(
                1, config["train_batch_size"] // per_step
            )
    zero = config.get("zero_optimization")
    zero = zero if isinstance(zero, dict) else {}
    schedule = config.get("scheduler", {}).get("params", {})
    for section in (config, zero, schedule, config.get("tensor_parallel", {})):
        settings.cut(section)
    if zero.get("stage") == 3:
        _limit(zero, "stage3_param_persistence_threshold", _DEFAULT_THRESHOLD, _MOST_THRESHOLD)
    if config.get("fp16", {}).get("enabled") is True:
        _limit(config["fp16"], "initial_scale_power", _DEFAULT_SCALE_POWER, _MOST_SCALE_POWER)
    for name in ("offload_optimizer", "offload_param"):
        if not ON_A_GPU and (zero.get(name) or {}).get("device") == "nvme":
            gave_way(name, "nvme", "cpu")
            zero[name]["device"] = "cpu"
    for name in ("wandb", "comet"):
        if config.pop(name, {}).get("enabled"):
            altered("output", f"DeepSpeed's {name}", "on", "off")


def _with_several_buckets(zero: dict[str, Any], model: models.RealSize) -> dict[str, Any]:
    """If the real gradients fill their buckets again and again, have the tiny ones do that too."""
    zero, bucket = dict(zero), zero.get("reduce_bucket_size", _DEFAULT_BUCKET)
    if not isinstance(bucket, str) and model.values > 2 * bucket:
        # A weight that is larger than a bucket takes a path of its own.
        fits = bucket >= model.vocabulary * model.width
        limit = model.vocabulary * _TINY_WIDTH if fits else _TINY_WIDTH**2 * 4
        _limit(zero, "reduce_bucket_size", _DEFAULT_BUCKET, limit)
    return zero


def _limit(section: dict[str, Any], name: str, default: int, limit: int) -> None:
    value = section.get(name, default)
    if not isinstance(value, str) and value > limit:
        altered("training", name, int(value), limit)
        section[name] = limit
