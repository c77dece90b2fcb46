"""Builds DeepSpeed configs for a training plan, from the files in ds_configs/ or the user's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .models import HIDDEN
from .training import LOSS_SCALE, ROWS, Plan

Config = dict[str, Any]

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
# accelerate's guide also allows "auto" for these keys, and fills them from its own settings.
_ACCELERATES_DEFAULTS = {
    "zero_optimization.stage": 2,
    "zero_optimization.offload_optimizer.device": "none",
    "zero_optimization.offload_param.device": "none",
}
# DeepSpeed's spellings of the dtypes that have fewer digits than fp32.
_HALVES = {
    **dict.fromkeys(["bf16", "bfp16", "bfloat16", "torch.bfloat16"], "bf16"),
    **dict.fromkeys(["fp16", "float16", "half", "torch.float16"], "fp16"),
}
_DYNAMIC = {"loss_scale": 0, "initial_scale_power": 7, "hysteresis": 1}
# The fp16 settings for those events of a plan that need a dynamic loss scale.
_SCALES = {"overflow": _DYNAMIC, "growth": {**_DYNAMIC, "loss_scale_window": 2}}


def read(name: str) -> Config:
    """Return the contents of one of the bundled files."""
    return _bundled_files()[name]


def _bundled_files() -> dict[str, Config]:
    folder = Path(__file__).parents[2] / "ds_configs"
    # The folder may hold the user's files too.
    names = ["zero0", "zero1", "zero2", "zero2_offload", "zero3", "zero3_offload", "hybrid_engine"]
    return {f"{name}.json": json.loads((folder / f"{name}.json").read_bytes()) for name in names}


def for_stage(stage: int, plan: Plan, offload: bool = False) -> Config:
    """Return the bundled config of this ZeRO stage, filled in for the plan."""
    return for_plan(read(f"zero{stage}.json"), plan, offload)


def for_trainer(config: Config) -> Config:
    """Return the config with "auto" wherever the case decides: batch sizes, clipping and dtype."""
    kept = {key: value for key, value in config.items() if key not in _LEFT_OUT}
    if autocast_dtype(config) and not lookup(config, "torch_autocast.dtype"):
        # Otherwise the CPU would choose another dtype than a GPU does.
        kept = merged(kept, {"torch_autocast": {"dtype": autocast_dtype(config)}})
    return merged(_fill(kept, _ACCELERATES_DEFAULTS, keep_others=True), _SET_BY_THE_CASE)


def for_plan(config: Config, plan: Plan, offload: bool = False) -> Config:
    """Return the config with each "auto" filled in from the plan, as Trainer would fill it."""
    dtype = weights_dtype(config, plan.dtype)
    values = {
        "train_batch_size": ROWS * plan.accum * plan.ranks,
        "train_micro_batch_size_per_gpu": ROWS,
        "gradient_accumulation_steps": plan.accum,
        "gradient_clipping": plan.max_norm,
        "bf16.enabled": dtype == "bf16",
        "fp16.enabled": dtype == "fp16",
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


def lookup(config: Config, dotted_key: str) -> Any:
    """Return the value of a key such as "zero_optimization.stage", or None if it is not set."""
    value: Any = config
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def dtypes(config: Config) -> list[str]:
    """Return the dtypes in which the config lets a model compute."""
    if fixed := _halves_where_enabled_is(config, True):
        return fixed
    if autocast := autocast_dtype(config):
        return [autocast]
    return ["fp32", *_halves_where_enabled_is(config, "auto")]


def _halves_where_enabled_is(config: Config, value: object) -> list[str]:
    return [dtype for dtype in ("bf16", "fp16") if lookup(config, f"{dtype}.enabled") == value]


def autocast_dtype(config: Config) -> str | None:
    """Return the dtype in which the engine runs torch.autocast, or None if it does not."""
    if lookup(config, "torch_autocast.enabled") is not True:
        return None
    if not lookup(config, "torch_autocast.dtype"):
        return "fp16"  # torch's default on a GPU
    return _half(config, "torch_autocast.dtype")


def only_autocasts(config: Config) -> bool:
    """Return whether the engine computes in half precision while its weights stay in fp32."""
    return bool(autocast_dtype(config)) and not _halves_where_enabled_is(config, True)


def weights_dtype(config: Config, dtype: str) -> str:
    """Return the dtype of the model's weights in a case that computes in `dtype`."""
    return "fp32" if only_autocasts(config) else dtype


def coarsest_dtype(config: Config, dtype: str) -> str:
    """Return the least precise of `dtype` and the dtypes to which the config rounds anything."""
    used = [
        dtype,
        autocast_dtype(config),
        _half(config, "communication_data_type"),
        _half(config, "data_types.grad_accum_dtype"),
    ]
    return next((half for half in ("bf16", "fp16") if half in used), dtype)


def _half(config: Config, dotted_key: str) -> str | None:
    return _HALVES.get(str(lookup(config, dotted_key)).lower())


def stage(config: Config) -> int:
    return int(lookup(for_trainer(config), "zero_optimization.stage") or 0)


def offloads(config: Config) -> bool:
    """Return whether the config offloads the optimizer."""
    device = lookup(for_trainer(config), "zero_optimization.offload_optimizer.device") or "none"
    asked = device != "none" or lookup(config, "zero_optimization.cpu_offload")
    return bool(stage(config) and asked)


def is_hybrid(config: Config) -> bool:
    return bool(config.get("hybrid_engine", {}).get("enabled"))


def _fill(section: Config, values: Config, keep_others: bool = False, prefix: str = "") -> Config:
    """Replace each "auto" with the value of its dotted key.

    An "auto" that has no value there is dropped, which leaves DeepSpeed's default, or else kept.
    """
    filled: Config = {}
    for key, value in section.items():
        if isinstance(value, dict):
            filled[key] = _fill(value, values, keep_others, f"{prefix}{key}.")
        elif value == "auto" and prefix + key in values:
            filled[key] = values[prefix + key]
        elif value != "auto" or keep_others:
            filled[key] = value
    return filled
