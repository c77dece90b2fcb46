"""On a CPU, lets DeepSpeed shard over gloo, and computes its Adam kernels with torch."""

from __future__ import annotations

import importlib
import math
import os
from typing import Any, NamedTuple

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


class _Adam(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    epsilon: float
    decay: float
    corrects_bias: bool
    is_adamw: bool

    def step(self, number: int, weight: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        """Like the kernels, compute in float32 and store in each tensor's own type."""
        values, gradient, betas = weight.float(), gradient.float(), (self.beta1, self.beta2)
        gradient = gradient if self.is_adamw else gradient + self.decay * values
        mean = moments[0].float().lerp(gradient, 1 - self.beta1)
        square = moments[1].float().lerp(gradient.square(), 1 - self.beta2)
        first, second = (1 - beta ** int(number) if self.corrects_bias else 1.0 for beta in betas)
        direction = mean / first / (square.sqrt() / math.sqrt(second) + self.epsilon)
        direction = direction + self.decay * values if self.is_adamw else direction
        weight.copy_(values - self.rate * direction)
        moments[0].copy_(mean)
        moments[1].copy_(square)


class _FusedAdam:
    """Stands in for the op's builder, and for the op."""

    def load(self) -> _FusedAdam:
        gave_way("FusedAdam's kernel", "CUDA", "torch")
        return self

    def multi_tensor_adam(self, _: int, __: Tensor, tensors: list[Any], *settings: Any) -> None:
        rate, beta1, beta2, epsilon, number, is_adamw, corrects_bias, decay = settings
        adam = _Adam(rate, beta1, beta2, epsilon, decay, corrects_bias, is_adamw)
        for gradient, weight, *moments in zip(*tensors):  # noqa: B905
            adam.step(number, weight, gradient, *moments)


class _OffloadedAdam:
    """The same for an op that needs no GPU, but a compiler and a minute for each release."""

    def load(self) -> _OffloadedAdam:
        gave_way("CPUAdam's kernel", "C++", "torch")
        return self

    def create_adam(self, _: int, *settings: Any) -> None:
        self._is_adamw = settings[5]

    def destroy_adam(self, _: int) -> None:
        pass

    def adam_update(self, _: int, number: int, *arguments: Any) -> None:
        _Adam._make([*arguments[:6], self._is_adamw]).step(number, *arguments[6:])
