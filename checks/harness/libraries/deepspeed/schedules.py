"""DeepSpeed's learning rate schedulers: the section of a config, and the rates that it asks for."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WARMUP, TOTAL = 3, 8
# The rates that the optimizer's two parameter groups have before a scheduler changes them.
OWN = [0.5, 0.2]
LOW, HIGH = [0.01, 0.03], [0.4, 0.1]


@dataclass(frozen=True)
class Schedule:
    type: str
    params: dict[str, Any]
    # A function of the step and the parameter group, both counted from 0.
    rate: Callable[[int, int], float]

    @property
    def section(self) -> dict[str, Any]:
        return {"type": self.type, "params": dict(self.params)}


def _between(low: float, high: float, share: float) -> float:
    return low + (high - low) * share


def _iteration(step: int) -> int:
    """The warm-up schedulers count from the end of the first step, so they begin with two alike."""
    return max(step - 1, 0)


def _linear(step: int) -> float:
    return min(_iteration(step) / WARMUP, 1.0)


def _log(step: int) -> float:
    return min(math.log(_iteration(step) + 1, WARMUP), 1.0)


def _up_and_down(step: int) -> float:
    if _iteration(step) < WARMUP:
        return _linear(step)
    return max((TOTAL - _iteration(step)) / (TOTAL - WARMUP), 0.0)


def _cosine(step: int, first: float, last: float) -> float:
    if _iteration(step) < WARMUP:
        return _between(first, 1.0, _linear(step))
    progress = min((step - WARMUP) / (TOTAL - WARMUP), 1.0)
    return _between(last, 1.0, (1 + math.cos(math.pi * progress)) / 2)


def _cycle(step: int, low: float, high: float, stairs: int = 0, decay: float = 0.0) -> float:
    """Two steps up and four down. Then the rate decays, by `decay` in every two steps."""
    if step > 6:
        return low / (1 + decay * (step - 6) / 2)
    share = step / 2 if step <= 2 else (6 - step) / 4
    return _between(low, high, math.floor(share * stairs) / stairs if stairs else share)


_WARMUP = {"warmup_num_steps": WARMUP, "warmup_type": "linear"}
_BOUNDS = {"warmup_min_lr": LOW, "warmup_max_lr": HIGH}
_COSINE = {**_WARMUP, "total_num_steps": TOTAL, "cos_min_ratio": 0.1}
_RANGE = {"lr_range_test_min_lr": LOW, "lr_range_test_step_size": 3, "lr_range_test_step_rate": 2}
_CYCLE = {
    "cycle_min_lr": LOW[0],
    "cycle_max_lr": HIGH[0],
    "cycle_first_step_size": 2,
    "cycle_second_step_size": 4,
    "cycle_momentum": False,
}
SCHEDULES = {
    "warmup": Schedule(
        "WarmupLR",
        {**_WARMUP, **_BOUNDS},
        lambda step, group: _between(LOW[group], HIGH[group], _linear(step)),
    ),
    # With no peak given, it is the optimizer's own rate.
    "warmup_to_own": Schedule(
        "WarmupLR",
        _WARMUP,
        lambda step, group: OWN[group] * _linear(step),
    ),
    "log_warmup": Schedule(
        "WarmupLR",
        {"warmup_num_steps": WARMUP, "warmup_max_lr": HIGH[0]},
        lambda step, group: HIGH[0] * _log(step),
    ),
    "warmup_decay": Schedule(
        "WarmupDecayLR",
        {**_WARMUP, **_BOUNDS, "total_num_steps": TOTAL},
        lambda step, group: _between(LOW[group], HIGH[group], _up_and_down(step)),
    ),
    "cosine": Schedule(
        "WarmupCosineLR", _COSINE, lambda step, group: OWN[group] * _cosine(step, 0.0, 0.1)
    ),
    "cosine_from_ratio": Schedule(
        "WarmupCosineLR",
        {**_COSINE, "warmup_min_ratio": 0.3},
        lambda step, group: OWN[group] * _cosine(step, 0.3, 0.1),
    ),
    "range_test": Schedule(
        "LRRangeTest", _RANGE, lambda step, group: LOW[group] * (1 + 2 * step / 3)
    ),
    "range_stairs": Schedule(
        "LRRangeTest",
        {**_RANGE, "lr_range_test_staircase": True},
        lambda step, group: LOW[group] * (1 + 2 * (step // 3)),
    ),
    "one_cycle": Schedule(
        "OneCycle",
        {**_CYCLE, "decay_lr_rate": 0.5, "decay_step_size": 2},
        lambda step, group: _cycle(step, LOW[0], HIGH[0], decay=0.5),
    ),
    "cycle_groups": Schedule(
        "OneCycle",
        {**_CYCLE, "cycle_min_lr": LOW, "cycle_max_lr": HIGH},
        lambda step, group: _cycle(step, LOW[group], HIGH[group]),
    ),
    "cycle_stairs": Schedule(
        "OneCycle",
        {**_CYCLE, "cycle_first_stair_count": 2, "cycle_second_stair_count": 2},
        lambda step, group: _cycle(step, LOW[0], HIGH[0], stairs=2),
    ),
}
# Trainer fills in each "auto" from its own arguments.
AUTO = Schedule(
    "WarmupDecayLR",
    {
        "warmup_type": "linear",
        **dict.fromkeys([*_BOUNDS, "warmup_num_steps", "total_num_steps"], "auto"),
    },
    lambda step, group: OWN[0] * _up_and_down(step),
)
