"""Gradient checkpointing does not change the gradients."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    edits,
    engines,
    grid,
    models,
    trace,
    training,
)
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.settings import RANKS
from harness.stack import Model

TITLE = Title("gradient checkpointing")

# The arguments of each way to turn checkpointing on.
WAYS = {
    "default": None,
    "reentrant": {"use_reentrant": True},
    "non_reentrant": {"use_reentrant": False},
}


class Recomputation:
    """Turns checkpointing on, and records the calls of the model's modules."""

    def __init__(self, model: Model, way: str) -> None:
        options = {"gradient_checkpointing_kwargs": WAYS[way]} if WAYS[way] else {}
        with refusal_is_a_skip():
            model.gradient_checkpointing_enable(**options)
        self.calls: list[Model] = []
        for module in model.modules():
            module.register_forward_pre_hook(lambda module, _: self.calls.append(module))
        self.model = model

    def prove(self) -> None:
        """Skip the case unless some layer ran more often than the whole model did."""
        # Only modules with weights of their own count. An activation may be called many times.
        counts = Counter(module for module in self.calls if list(module.parameters(recurse=False)))
        if max(counts.values()) <= self.calls.count(self.model):
            raise Skip("nothing was recomputed")


@dataclass(frozen=True)
class Checkpointing(Case):
    architecture: str
    way: str

    needs = ("torch", "transformers")
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        return models.build("fp32", device, models.Blueprint(self.architecture), precision).train()

    def gradients(self, model: Model, device: str) -> Trace:
        # The cache is left at its default, as in most training scripts.
        training.loss_of(model, models.tokens("batch", (2, 16), device), use_cache=None).backward()
        return trace.of(gradients=training.gradients(model))

    def plain(self, precision: str, device: str) -> Trace:
        return self.gradients(self.model(precision, device), device)

    def subject(self, rank: int, device: str) -> Trace:
        recomputation = Recomputation(self.model("fp32", device), self.way)
        gradients = self.gradients(recomputation.model, device)
        recomputation.prove()
        return gradients


@dataclass(frozen=True)
class UnderZero(Training):
    """With checkpointing, ZeRO still trains like plain PyTorch without it."""

    stage: int
    way: str
    ranks: int
    frozen: bool = False  # whether some of the weights are not trained

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(edits=(edits.freeze_some,)) if self.frozen else models.LLAMA
        return training.Plan("fp32", "sgd", 2, self.ranks, blueprint=blueprint)

    def subject(self, rank: int, device: str) -> Trace:
        model = models.build("fp32", device, self.plan.blueprint)
        model.enable_input_require_grads()
        recomputation = Recomputation(model, self.way)
        engine, optimizer = engines.start(
            model, self.plan, ds_config.for_stage(self.stage, self.plan)
        )
        engines.prove(engine, self.plan, self.stage)
        trained = engines.train(engine, optimizer, self.plan, device)
        recomputation.prove()
        return trained


ARCHITECTURES = among(
    ["llama", "mistral", "mixtral", "qwen2", "gemma2", "phi", "falcon", "gpt2", "gpt_neox", "opt"]
)
EXPLICIT = ["reentrant", "non_reentrant"]
FULL = [
    *grid(Checkpointing, architecture=ARCHITECTURES, way=["default", "non_reentrant"]),
    *grid(Checkpointing, architecture=ARCHITECTURES[:1], way=["reentrant"]),
    *grid(UnderZero, stage=[1, 2, 3], way=EXPLICIT, ranks=[RANKS]),
    *grid(UnderZero, stage=[3], way=EXPLICIT, ranks=[RANKS], frozen=[True]),
]
QUICK = [Checkpointing(ARCHITECTURES[0], "default")]
