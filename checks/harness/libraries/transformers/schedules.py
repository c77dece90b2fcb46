"""Trainer's learning rate schedules: the arguments of each, and the curve that it documents."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...cases import Skip
from ...stack import transformers

WARMUP, TOTAL = 3, 8
RATE = 0.5


@dataclass(frozen=True)
class Schedule:
    # The share of the full rate, as a function of the number of steps since the warm-up.
    decay: Callable[[int], float]
    options: dict[str, Any] = field(default_factory=dict)

    def share(self, step: int) -> float:
        return step / WARMUP if step < WARMUP else self.decay(step - WARMUP)


def _progress(step: int) -> float:
    return min(step / (TOTAL - WARMUP), 1.0)


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


SCHEDULES = {
    "linear": Schedule(lambda step: 1 - _progress(step)),
    "cosine": Schedule(lambda step: _cosine(_progress(step))),
    "cosine_with_restarts": Schedule(
        lambda step: _cosine(2 * _progress(step) % 1), {"num_cycles": 2}
    ),
    "cosine_with_min_lr": Schedule(
        lambda step: 0.2 + 0.8 * _cosine(_progress(step)), {"min_lr": 0.2 * RATE}
    ),
    "polynomial": Schedule(
        lambda step: 0.2 + 0.8 * (1 - _progress(step)) ** 2, {"lr_end": 0.2 * RATE, "power": 2.0}
    ),
    "constant_with_warmup": Schedule(lambda step: 1.0),
    "inverse_sqrt": Schedule(lambda step: math.sqrt(2 / (step + 2)), {"timescale": 2}),
    "warmup_stable_decay": Schedule(
        lambda step: _cosine(max(step - 2, 0) / 3), {"num_stable_steps": 2, "num_decay_steps": 3}
    ),
}


def arguments(name: str) -> dict[str, Any]:
    """Return the TrainingArguments that ask for the schedule, or skip a release that lacks it."""
    if name not in [kind.value for kind in transformers.SchedulerType]:
        raise Skip(f"this transformers has no schedule {name}")
    asked = {"lr_scheduler_type": name, "learning_rate": RATE, "warmup_steps": WARMUP}
    options = SCHEDULES[name].options
    return {**asked, "lr_scheduler_kwargs": dict(options)} if options else asked


def warmup_as_ratio() -> dict[str, float]:
    """Return the TrainingArguments that give the warm-up as a share, which has to be rounded up."""
    ratio = (WARMUP - 0.7) / TOTAL
    if hasattr(transformers.TrainingArguments, "warmup_ratio"):
        return {"warmup_steps": 0, "warmup_ratio": ratio}
    return {"warmup_steps": ratio}
