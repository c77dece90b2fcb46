"""DistributedDataParallel, with no DeepSpeed, trains like one process."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass

from harness import Reads, Title, Trace, Training, grid, models, ranks, training
from harness.settings import RANKS
from harness.stack import torch

TITLE = Title("DistributedDataParallel")


@dataclass(frozen=True)
class Ddp(Training):
    dtype: str
    accum: int
    ranks: int

    needs = ("torch", "transformers")
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan(self.dtype, "sgd", self.accum, self.ranks)

    def subject(self, rank: int, device: str) -> Trace:
        model = torch.nn.parallel.DistributedDataParallel(models.build(self.dtype, device))
        master = training.MasterWeights(model.module, self.plan)

        trace = Trace()
        for step in range(training.STEPS):
            total = 0.0
            batches = training.micro_batches(self.plan, step, rank, device)
            for number, tokens in enumerate(batches, start=1):
                with model.no_sync() if number < self.accum else nullcontext():
                    loss = training.loss_of(model, tokens) / self.accum
                    (loss * master.scale).backward()
                total += loss.item()
            norm = master.step()
            training.record_step(trace, master.weights, ranks.mean(total, device), norm)
        return trace


FULL = grid(Ddp, dtype=["fp32", "bf16", "fp16"], accum=[1, 4], ranks=[1, RANKS])
QUICK = grid(Ddp, dtype=["fp32", "bf16"], accum=[4], ranks=[RANKS])
