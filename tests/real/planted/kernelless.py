"""The checks that need CUDA, with the kernels left out, so that the rest of them runs anywhere."""

from dataclasses import dataclass

import _faults
from _bundled.hybrid import Hybrid
from _bundled.injection import ARCHITECTURES, Injection

from harness import ds_config, engines, grid


class Planted:
    def subject(self, rank, device):
        getattr(_faults, self.fault, lambda: None)()
        return super().subject(rank, device)


@dataclass(frozen=True)
class Uninjected(Planted, Injection):
    fault: str = ""
    kernels = False

    def inject(self, model):
        return model


@dataclass(frozen=True)
class Unswapped(Planted, Hybrid):
    fault: str = ""
    kernels = False

    def subject(self, rank, device):
        ds_config.with_hybrid_engine = lambda config, **options: config
        engines.prove_hybrid = lambda engine: None
        return super().subject(rank, device)


FULL = [
    *grid(Uninjected, architecture=ARCHITECTURES, dtype=["bf16"], ranks=[1], padding=["left"]),
    Uninjected("gptj", "bf16", 2, low_cpu_mem_usage=True),
    Uninjected("gptj", "bf16", 1, pipeline=True),
    Uninjected("gptj", "bf16", 1, fault="shifted_position"),
    Unswapped("llama", 3, "fp16", 2, lora=True, padding="left"),
    Unswapped("opt", 2, "fp32", 2, resized=True, accelerate=True, padding="right"),
    Unswapped("llama", 2, "fp16", 1, fault="stale_weights"),
]
