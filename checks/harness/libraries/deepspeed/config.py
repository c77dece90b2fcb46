"""Builds DeepSpeed configs for a training plan, from the files in ds_configs/ or the user's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...models import HIDDEN
from ...training import LOSS_SCALE, ROWS, Plan

Config = dict[str, Any]

FOLDER = Path(__file__).parents[4] / "ds_configs"
# These replace whatever a file says.
_SET_BY_THE_CASE = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": "auto"},
    # A dynamic scale would spend the few steps that there are on overflows.
    "fp16": {"enabled": "auto", "loss_scale": LOSS_SCALE},
    # The checks bring a torch optimizer, which needs no compiler.
    "zero_allow_untested_optimizer": True,
    "zero_force_ds_cpu_optimizer": False,
}
# The checks bring their own optimizer and scheduler. The other sections would write or send logs.
_LEFT_OUT = ("optimizer", "scheduler", "tensorboard", "wandb", "comet", "csv_monitor")
_DYNAMIC = {"loss_scale": 0, "initial_scale_power": 7, "hysteresis": 1}
# The fp16 settings for those events of a plan that need a dynamic loss scale.
_SCALES = {"overflow": _DYNAMIC, "growth": {**_DYNAMIC, "loss_scale_window": 2}}


def read(name: str) -> Config:
    """Return the contents of one of the bundled files."""
    config: Config = json.loads((FOLDER / name).read_bytes())
    return config


def for_stage(stage: int, plan: Plan, offload: bool = False) -> Config:
    """Return the bundled config of this ZeRO stage, filled in for the plan."""
    return for_plan(read(f"zero{stage}.json"), plan, offload)


def for_trainer(config: Config) -> Config:
    """With "auto" wherever the case decides: batch sizes, clipping and the dtype."""
    return merged(
        {key: value for key, value in config.items() if key not in _LEFT_OUT}, _SET_BY_THE_CASE
    )


def for_plan(config: Config, plan: Plan, offload: bool = False) -> Config:
    """Return the config with each "auto" filled in from the plan, as Trainer would fill it."""
    values = {
        "train_batch_size": ROWS * plan.accum * plan.ranks,
        "train_micro_batch_size_per_gpu": ROWS,
        "gradient_accumulation_steps": plan.accum,
        "gradient_clipping": plan.max_norm,
        "bf16.enabled": plan.dtype == "bf16",
        "fp16.enabled": plan.dtype == "fp16",
        "zero_optimization.reduce_bucket_size": HIDDEN * HIDDEN,
        "zero_optimization.stage3_prefetch_bucket_size": int(0.9 * HIDDEN * HIDDEN),
        "zero_optimization.stage3_param_persistence_threshold": 10 * HIDDEN,
    }
    filled = _fill(for_trainer(config), values)
    if offload:
        filled = merged(filled, {"zero_optimization": {"offload_optimizer": {"device": "cpu"}}})
    return merged(filled, {"fp16": _SCALES.get(plan.event, {})})


def with_hybrid_engine(config: Config, **options: Any) -> Config:
    """Return the config with the hybrid engine switched on, with these options."""
    return {**config, "hybrid_engine": {**read("hybrid_engine.json")["hybrid_engine"], **options}}


def merged(*configs: Config) -> Config:
    """Merge the configs section by section. Where they disagree, the later one counts."""
    result: Config = {}
    for config in configs:
        for key, value in config.items():
            if isinstance(value, dict):
                result[key] = merged(result.get(key) or {}, value)
            else:
                result[key] = value
    return result


def dtypes(config: Config) -> list[str]:
    """Those that the file allows."""
    halves = {dtype: config.get(dtype, {}).get("enabled") for dtype in ("bf16", "fp16")}
    fixed = [dtype for dtype, enabled in halves.items() if enabled is True]
    return fixed or ["fp32", *(dtype for dtype, enabled in halves.items() if enabled == "auto")]


def stage(config: Config) -> int:
    return int(config.get("zero_optimization", {}).get("stage", 0))


def offloads(config: Config) -> bool:
    """Return whether the config offloads the optimizer."""
    zero = config.get("zero_optimization", {})
    device = (zero.get("offload_optimizer") or {}).get("device", "none")
    return bool(stage(config) and (device != "none" or zero.get("cpu_offload")))


def is_hybrid(config: Config) -> bool:
    return bool(config.get("hybrid_engine", {}).get("enabled"))


def _fill(section: Config, values: Config, prefix: str = "") -> Config:
    """Replace each "auto" with the value of its dotted key, or drop the key if there is none."""
    filled: Config = {}
    for key, value in section.items():
        if isinstance(value, dict):
            filled[key] = _fill(value, values, f"{prefix}{key}.")
        elif value != "auto":
            filled[key] = value
        elif prefix + key in values:
            filled[key] = values[prefix + key]
    return filled
