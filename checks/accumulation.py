"""Many small batches equal one large one, in each way that DeepSpeed documents."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from harness import Reads, Skip, Trace, Training, ds_config, engines, grid, models, training
from harness.failures import refusal_is_a_skip
from harness.libraries.deepspeed import options as ds_options
from harness.settings import RANKS
from harness.stack import Model, Tensor

ACCUM = 3
Losses = list[Callable[[], Tensor]]


def unscaled(engine: Model, losses: Losses) -> None:
    for loss in losses:
        engine.backward(loss() / ACCUM, scale_wrt_gas=False)
        engine.step()


def at_boundary(engine: Model, losses: Losses) -> None:
    for loss in losses:
        engine.set_gradient_accumulation_boundary(loss is losses[-1])
        engine.backward(loss())
    engine.step()


def torch_backward(engine: Model, losses: Losses) -> None:
    for loss in losses:
        with refusal_is_a_skip():
            engine.scale(loss()).backward()
        engine.step()


def unmanaged(engine: Model, losses: Losses) -> None:
    for loss in losses:
        engine.backward(loss())
    engine.step()


def by_hand(engine: Model, losses: Losses) -> None:
    for loss in losses:
        engine.set_gradient_accumulation_boundary(loss is losses[-1])
        engine.backward(loss() / ACCUM)
    engine.step()


def no_sync(engine: Model, losses: Losses) -> None:
    for loss in losses:
        with nullcontext() if loss is losses[-1] else engine.no_sync():
            engine.backward(loss() / ACCUM)
    engine.step()


def coalesced(engine: Model, losses: Losses) -> None:
    with refusal_is_a_skip(), engine.coalesce_grad_reduction():
        for loss in losses:
            engine.backward(loss() / ACCUM)
    engine.step()


def summed(engine: Model, losses: Losses) -> None:
    """Several forward passes and one backward pass, as in DPO."""
    engine.backward(sum(loss() for loss in losses) / ACCUM)
    engine.step()


# In the first four, the engine is told of the accumulation.
WAYS = [unscaled, at_boundary, torch_backward, unmanaged, by_hand, no_sync, coalesced, summed]
METHODS = {"torch_backward": "scale", "no_sync": "no_sync", "coalesced": "coalesce_grad_reduction"}


@dataclass(frozen=True)
class Accumulation(Training):
    way: str
    stage: int
    dtype: str
    ranks: int
    offload: bool = False

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan(self.dtype, "sgd", ACCUM, self.ranks)

    def subject(self, rank: int, device: str) -> Trace:
        way = globals()[self.way]
        told = self.plan if way in WAYS[:4] else replace(self.plan, accum=1)
        config = ds_config.for_stage(self.stage, told, self.offload)
        if way is unmanaged:
            config |= ds_options.require({"managed_gradient_accumulation": False})
        engine, optimizer = engines.start(models.build(self.dtype, device), self.plan, config)
        engines.prove(engine, self.plan, self.stage, self.offload)
        if not hasattr(type(engine), METHODS.get(self.way, "step")):
            raise Skip(f"this release's engine has no {METHODS[self.way]}()")

        def step(engine: Model, plan: training.Plan, number: int, rank: int, device: str) -> float:
            seen = []

            def loss_of(tokens: Tensor) -> Tensor:
                loss = training.loss_of(engine, tokens)
                seen.append(loss.item())
                return loss

            way(
                engine,
                [partial(loss_of, t) for t in training.micro_batches(plan, number, rank, device)],
            )
            return float(sum(seen) / ACCUM)

        return engines.train(engine, optimizer, self.plan, device, step)


def possible(case: Accumulation) -> bool:
    stages = {"no_sync": (0, 1), "coalesced": (1, 2, 3)}.get(case.way, range(4))
    return case.stage in stages and (case.stage > 0 or not case.offload)


NAMES = [way.__name__ for way in WAYS]
EVERY = [
    *grid(
        Accumulation,
        way=NAMES,
        stage=range(4),
        dtype=["fp32"],
        ranks=[RANKS],
        offload=[False, True],
    ),
    *grid(Accumulation, way=NAMES, stage=[1], dtype=["bf16"], ranks=[RANKS]),
    *grid(Accumulation, way=NAMES, stage=[2], dtype=["fp16"], ranks=[1], offload=[True]),
]
FULL = list(filter(possible, EVERY))
QUICK = [Accumulation("by_hand", 2, "fp32", RANKS)]
