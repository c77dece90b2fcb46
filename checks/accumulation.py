"""Accumulating small batches equals one large batch, in each way that DeepSpeed documents."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from harness import Reads, Skip, Title, Trace, Training, ds_config, engines, grid, models, training
from harness.failures import refusal_is_a_skip
from harness.libraries.deepspeed import options as ds_options
from harness.settings import RANKS
from harness.stack import Model, Tensor

TITLE = Title("DeepSpeed's gradient accumulation")

ACCUM = 3
# One function for each micro-batch, which runs its forward pass and returns its loss.
Losses = list[Callable[[], Tensor]]


def usual(engine: Model, losses: Losses) -> None:
    """The engine divides the loss, and counts the micro-batches."""
    for loss in losses:
        engine.backward(loss())
        engine.step()


def unscaled(engine: Model, losses: Losses) -> None:
    """The caller divides the loss, and tells the engine not to."""
    for loss in losses:
        engine.backward(loss() / ACCUM, scale_wrt_gas=False)
        engine.step()


def at_boundary(engine: Model, losses: Losses) -> None:
    """The caller marks the last micro-batch, and steps once."""
    for loss in losses:
        engine.set_gradient_accumulation_boundary(loss is losses[-1])
        engine.backward(loss())
    engine.step()


def torch_backward(engine: Model, losses: Losses) -> None:
    """The caller uses the tensor's own backward(), on a loss that the engine has scaled."""
    for loss in losses:
        with refusal_is_a_skip():
            engine.scale(loss()).backward()
        engine.step()


def unmanaged(engine: Model, losses: Losses) -> None:
    """The engine does not count micro-batches, and updates whenever step() is called."""
    for loss in losses:
        engine.backward(loss())
    engine.step()


def by_hand(engine: Model, losses: Losses) -> None:
    """The caller both divides the loss and marks the last micro-batch."""
    for loss in losses:
        engine.set_gradient_accumulation_boundary(loss is losses[-1])
        engine.backward(loss() / ACCUM)
    engine.step()


def no_sync(engine: Model, losses: Losses) -> None:
    """Gradients are reduced only in the last micro-batch, as with DDP's no_sync()."""
    for loss in losses:
        with nullcontext() if loss is losses[-1] else engine.no_sync():
            engine.backward(loss() / ACCUM)
    engine.step()


def coalesced(engine: Model, losses: Losses) -> None:
    """Gradients are reduced once, on leaving the engine's context."""
    with refusal_is_a_skip(), engine.coalesce_grad_reduction():
        for loss in losses:
            engine.backward(loss() / ACCUM)
    engine.step()


def summed(engine: Model, losses: Losses) -> None:
    """Several forward passes share one backward pass, as in DPO."""
    engine.backward(sum(loss() for loss in losses) / ACCUM)
    engine.step()


# In these ways the engine's config has the number of accumulation steps. In the others it has 1.
IN_THE_CONFIG = [usual, unscaled, at_boundary, torch_backward, unmanaged]
WAYS = {way.__name__: way for way in [*IN_THE_CONFIG, by_hand, no_sync, coalesced, summed]}
# The method of the engine that a way needs, where older releases lack it.
METHODS = {"torch_backward": "scale", "no_sync": "no_sync", "coalesced": "coalesce_grad_reduction"}


@dataclass(frozen=True)
class Accumulation(Training):
    way: str  # the name of one of the functions above
    stage: int
    dtype: str
    ranks: int
    offload: bool = False
    # Whether half of the loss calls the model itself and not the engine, as a loss does that
    # applies the head on its own.
    direct: bool = False

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan(self.dtype, "sgd", ACCUM, self.ranks)

    def subject(self, rank: int, device: str) -> Trace:
        way = WAYS[self.way]
        engine_plan = self.plan if way in IN_THE_CONFIG else replace(self.plan, accum=1)
        config = ds_config.for_stage(self.stage, engine_plan, self.offload)
        if way is unmanaged:
            config |= ds_options.require({"managed_gradient_accumulation": False})
        engine, optimizer = engines.start(models.build(self.dtype, device), self.plan, config)
        engines.prove(engine, self.plan, self.stage, self.offload)
        if self.way in METHODS and not hasattr(type(engine), METHODS[self.way]):
            raise Skip(f"this release's engine has no {METHODS[self.way]}()")

        def step(engine: Model, plan: training.Plan, number: int, rank: int, device: str) -> float:
            loss_values = []

            def loss_of(tokens: Tensor) -> Tensor:
                if self.direct:
                    first, second = map(training.loss_of, [engine, engine.module], tokens.chunk(2))
                    loss = (first + second) / 2
                else:
                    loss = training.loss_of(engine, tokens)
                loss_values.append(loss.item())
                return loss

            batches = training.micro_batches(plan, number, rank, device)
            way(engine, [partial(loss_of, tokens) for tokens in batches])
            return float(sum(loss_values) / ACCUM)

        return engines.train(engine, optimizer, self.plan, device, step)


def possible(case: Accumulation) -> bool:
    """Return whether DeepSpeed supports the case's way, and its offload, at its ZeRO stage."""
    if case.way == "no_sync" and case.stage > 1:
        return False
    needs_zero = case.way == "coalesced" or case.offload
    return case.stage > 0 or not needs_zero


NAMES = [name for name in WAYS if name != "usual"]  # the check `zero` has that one
DIRECT = grid(
    Accumulation, way=["usual"], stage=range(4), dtype=["fp32"], ranks=[RANKS], direct=[True]
)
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
FULL = [*filter(possible, EVERY), *DIRECT]
QUICK = [Accumulation("by_hand", 2, "fp32", RANKS)]
ON_CHANGE = {"deepspeed/runtime/engine.py": [DIRECT[2]]}
