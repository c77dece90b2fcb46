"""The files in ds_configs/, with their "auto" values filled in as Trainer fills them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .models import HIDDEN
from .training import LOSS_SCALE, ROWS, Plan

Config = dict[str, Any]

FOLDER = Path(__file__).parents[2] / "ds_configs"


def read(name: str) -> Config:
    try:
        config: Config = json.loads((FOLDER / name).read_bytes())
    except ValueError as error:
        raise ValueError(f"{FOLDER / name} is not valid JSON: {error}") from None
    return config


def for_plan(config: Config, plan: Plan) -> Config:
    filled = _fill(
        config,
        {
            "train_batch_size": ROWS * plan.accum * plan.ranks,
            "train_micro_batch_size_per_gpu": ROWS,
            "gradient_accumulation_steps": plan.accum,
            "gradient_clipping": plan.max_norm,
            "bf16.enabled": plan.dtype == "bf16",
            "fp16.enabled": plan.dtype == "fp16",
            "zero_optimization.reduce_bucket_size": HIDDEN * HIDDEN,
            "zero_optimization.stage3_prefetch_bucket_size": int(0.9 * HIDDEN * HIDDEN),
            "zero_optimization.stage3_param_persistence_threshold": 10 * HIDDEN,
        },
    )
    # A dynamic scale would spend the few steps that there are on finding its level.
    filled.setdefault("fp16", {})["loss_scale"] = LOSS_SCALE
    # The checks bring a torch optimizer, which needs no compiler.
    return {**filled, "zero_allow_untested_optimizer": True, "zero_force_ds_cpu_optimizer": False}


def with_hybrid_engine(config: Config, **options: Any) -> Config:
    return {**config, "hybrid_engine": {**read("hybrid_engine.json")["hybrid_engine"], **options}}


def _fill(section: Config, values: Config, prefix: str = "") -> Config:
    filled: Config = {}
    for key, value in section.items():
        if isinstance(value, dict):
            filled[key] = _fill(value, values, f"{prefix}{key}.")
        elif value != "auto":
            filled[key] = value
        elif prefix + key in values:
            filled[key] = values[prefix + key]
    return filled
