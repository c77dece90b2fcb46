"""DeepSpeed trains like plain PyTorch."""

from __future__ import annotations

from dataclasses import dataclass, replace

from harness import Case, Trace, ds_config, engines, grid, models, ranks, training
from harness.settings import RANKS

CONFIGS = {stage: ds_config.read(f"zero{stage}.json") for stage in range(4)}


@dataclass(frozen=True)
class Zero(Case):
    stage: int
    dtype: str
    optimizer: str
    accum: int
    ranks: int
    offload: bool = False
    clip: bool = False

    needs = ("torch", "transformers", "deepspeed")

    @property
    def plan(self) -> training.Plan:
        max_norm = training.MAX_NORM if self.clip else 0.0
        return training.Plan(self.dtype, self.optimizer, self.accum, self.ranks, max_norm)

    def config(self) -> ds_config.Config:
        config = ds_config.for_plan(CONFIGS[self.stage], self.plan)
        if self.offload:
            config["zero_optimization"]["offload_optimizer"] = {"device": "cpu"}
        return config

    def reference(self, device: str) -> Trace:
        return training.train(self.plan, "fp64", device)

    def control(self, device: str) -> Trace:
        return training.train(self.plan, self.dtype, device)

    def subject(self, rank: int, device: str) -> Trace:
        model = models.build(self.dtype, device)
        engine, optimizer = engines.start(model, self.plan, self.config())
        engines.prove(engine, self.plan, self.stage, self.offload)

        trace = Trace()
        for step in range(training.STEPS):
            loss = ranks.mean(engines.step(engine, self.plan, step, rank, device), device)
            weights = engines.master_weights(engine, optimizer)
            training.record_step(trace, weights, loss, engine.get_global_grad_norm())
        return trace


GRID = grid(
    Zero,
    stage=range(4),
    dtype=["fp32", "bf16", "fp16"],
    optimizer=["sgd", "adamw"],
    accum=[1, 4],
    ranks=[1, RANKS],
)
# Options meet every stage, dtype and optimizer, and both extremes of accumulation and ranks.
EXTREMES = [case for case in GRID if (case.accum, case.ranks) in [(1, 1), (4, RANKS)]]

FULL = [
    *GRID,
    *(replace(case, clip=True) for case in EXTREMES),
    *(replace(case, offload=True) for case in EXTREMES if case.stage),
    *(replace(case, offload=True, clip=True) for case in EXTREMES if case.stage),
]
QUICK = [
    *(case for case in GRID if (case.accum, case.ranks) == (4, RANKS)),
    Zero(2, "bf16", "adamw", accum=4, ranks=RANKS, offload=True),
    Zero(0, "fp32", "sgd", accum=4, ranks=RANKS, clip=True),
    Zero(3, "fp16", "adamw", accum=4, ranks=RANKS, offload=True, clip=True),
]
