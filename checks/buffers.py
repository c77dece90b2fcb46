"""Buffers such as rotary tables are the same in each ZeRO stage, with or without zero.Init."""

from __future__ import annotations

from dataclasses import dataclass

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    engines,
    grid,
    models,
    trace,
    training,
)
from harness.architectures import among
from harness.settings import RANKS
from harness.stack import Model

TITLE = Title("a model's buffers under DeepSpeed")

# Enough positions that bf16 cannot tell the last ones apart.
POSITIONS = 1024


@dataclass(frozen=True)
class Buffers(Training):
    architecture: str
    stage: int
    dtype: str
    ranks: int
    init: bool = False  # whether the model is loaded under zero.Init

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        return (*super().needs, "accelerate") if self.init else super().needs

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(self.architecture, 128, POSITIONS)
        return training.Plan(self.dtype, "sgd", 1, self.ranks, blueprint=blueprint)

    def plain(self, precision: str, device: str) -> Trace:
        return buffers_of(models.build(self.dtype, device, self.plan.blueprint, precision))

    def model(self, device: str) -> Model:
        precision = self.dtype if self.init else "fp32"
        return models.build(self.dtype, device, self.plan.blueprint, precision)

    def subject(self, rank: int, device: str) -> Trace:
        model, config = self.model(device), ds_config.for_stage(self.stage, self.plan)
        if self.init:
            model = engines.load_partitioned(model, config)
        engine, _ = engines.start(model, self.plan, config)
        engines.prove(engine, self.plan, self.stage)
        engines.step(engine, self.plan, 0, rank, device)
        return buffers_of(model)


@dataclass(frozen=True)
class Kept(Buffers):
    """A model that was loaded in half precision has its buffers in fp32, and must keep them so."""

    loaded: bool = False  # tells its id from that of a `Buffers`

    coarsest_dtype = "fp32"
    reads = Reads()

    def model(self, device: str) -> Model:
        model = models.build(self.dtype, device, self.plan.blueprint, "fp32")
        for parameter in model.parameters():
            parameter.data = parameter.data.to(models.torch_dtype(self.dtype))
        return model

    def plain(self, precision: str, device: str) -> Trace:
        return buffers_of(self.model(device))


def buffers_of(model: Model) -> Trace:
    found = models.float_buffers(model)
    if not found:
        raise Skip("the model has no buffers")
    return trace.of(buffers=found)


ARCHITECTURES = among(["llama", "gpt_neox", "falcon"])
DTYPES_AND_RANKS = {"dtype": ["fp32", "bf16", "fp16"], "ranks": [RANKS]}
KEPT = [Kept(ARCHITECTURES[0], stage, "bf16", RANKS, loaded=True) for stage in (2, 3)]
FULL = [
    *KEPT,
    *grid(Buffers, architecture=ARCHITECTURES[:1], stage=range(4), **DTYPES_AND_RANKS),
    *grid(Buffers, architecture=ARCHITECTURES, stage=[3], **DTYPES_AND_RANKS, init=[True]),
]
QUICK = [Buffers(ARCHITECTURES[0], 3, "bf16", RANKS, init=True)]
ON_CHANGE = {"deepspeed/runtime/engine.py": KEPT[:1]}
