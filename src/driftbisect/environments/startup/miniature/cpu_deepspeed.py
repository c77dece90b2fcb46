"""On a CPU, lets DeepSpeed shard over gloo, and computes its Adam kernels with torch."""

from __future__ import annotations

import importlib
import math
import os
from types import SimpleNamespace
from typing import Any

from ..patching import after_import
from . import harness
from .reporting import gave_way

Tensor = Any


def install() -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    after_import("deepspeed", _adapt)
    after_import("deepspeed.accelerator.real_accelerator", _without_intel_packages)


def _without_intel_packages(module: Any) -> None:
    """Old releases import two of them to describe the CPU, and gloo never uses either."""
    with harness.module("libraries.deepspeed.cpu_adapters").empty_intel_packages():
        module.get_accelerator()


def _adapt(deepspeed: Any) -> None:
    if not hasattr(deepspeed, "initialize"):
        return  # a module of the job's own, which has that name
    for adapter in harness.module("libraries.deepspeed").LIBRARY.cpu_adapters:
        adapter()
    adam = "deepspeed.ops.adam"
    vars(importlib.import_module(f"{adam}.fused_adam"))["FusedAdamBuilder"] = _FusedAdam
    vars(importlib.import_module(f"{adam}.cpu_adam"))["CPUAdamBuilder"] = _OffloadedAdam


class _FusedAdam:
    """Stands in for the op's builder, and for the op."""

    def load(self) -> Any:
        gave_way("FusedAdam's kernel", "CUDA", "torch")
        return SimpleNamespace(multi_tensor_adam=self._step)

    def _step(self, _: int, __: Tensor, tensors: list[list[Tensor]], *settings: Any) -> None:
        rate, beta1, beta2, epsilon, step, is_adamw, corrects, decay = settings
        for gradient, weight, *moments in zip(*tensors):  # noqa: B905
            _adam(
                weight,
                gradient,
                moments,
                step,
                rate,
                (beta1, beta2),
                epsilon,
                decay,
                corrects,
                is_adamw,
            )


class _OffloadedAdam:
    """The same for an op that needs no GPU, but a compiler and a minute for each release."""

    def load(self) -> _OffloadedAdam:
        gave_way("CPUAdam's kernel", "C++", "torch")
        return self

    def create_adam(self, _: int, *settings: Any) -> None:
        self._is_adamw = settings[5]

    def destroy_adam(self, _: int) -> None:
        pass

    def adam_update(self, _: int, step: int, *arguments: Any) -> None:
        rate, beta1, beta2, epsilon, decay, corrects, weight, gradient, *moments = arguments
        _adam(
            weight,
            gradient,
            moments,
            step,
            rate,
            (beta1, beta2),
            epsilon,
            decay,
            corrects,
            self._is_adamw,
        )


def _adam(
    weight: Tensor,
    gradient: Tensor,
    moments: list[Tensor],
    step: int,
    rate: float,
    betas: tuple[float, float],
    epsilon: float,
    decay: float,
    corrects: bool,
    is_adamw: bool,
) -> None:
    """Like the kernels, compute in float32 and store in each tensor's own type."""
    values, gradient = weight.float(), gradient.float()
    gradient = gradient if is_adamw else gradient + decay * values
    mean = moments[0].float().lerp(gradient, 1 - betas[0])
    square = moments[1].float().lerp(gradient.square(), 1 - betas[1])
    first, second = (1 - beta ** int(step) if corrects else 1.0 for beta in betas)
    direction = mean / first / (square.sqrt() / math.sqrt(second) + epsilon)
    weight.copy_(values - rate * (direction + decay * values if is_adamw else direction))
    moments[0].copy_(mean)
    moments[1].copy_(square)
