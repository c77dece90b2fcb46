"""An optimizer that DeepSpeed's config names takes the same steps at any stage and on any ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from harness import (
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    engines,
    grid,
    libraries,
    models,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.libraries.torch.groups import join_alone
from harness.settings import RANKS
from harness.stack import Model, Tensor, deepspeed, torch

TITLE = Title("an optimizer that DeepSpeed's config names")

# A large epsilon keeps a gradient near zero from moving its weight wherever rounding left it.
ADAPTIVE = {"lr": 3e-3, "eps": 1e-3, "weight_decay": 0.1}
ADAM = {**ADAPTIVE, "betas": (0.8, 0.9)}
# For each optimizer, its class in torch.optim and its arguments.
OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "adam": ("Adam", ADAM),
    "adamw": ("AdamW", ADAM),
    "amsgrad": ("AdamW", {**ADAM, "amsgrad": True}),
    "nadam": ("NAdam", ADAM),
    "adagrad": ("Adagrad", {**ADAPTIVE, "lr_decay": 0.1, "initial_accumulator_value": 1e-4}),
    "rmsprop": ("RMSprop", {**ADAPTIVE, "lr": 1e-3, "momentum": 0.5}),
    "nesterov": ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
}
# What DeepSpeed must be told to take torch's class, and not to compile its own.
AS_IN_TORCH = {"Adam": {"torch_adam": True, "adam_w_mode": False}, "AdamW": {"torch_adam": True}}
MUON = {**ADAPTIVE, "lr": 0.01, "momentum": 0.9, "torch_adam": True}


def start(model: Model, parameters: Any, config: ds_config.Config, plan: training.Plan) -> Model:
    with refusal_is_a_skip():
        engine, *_ = deepspeed.initialize(model=model, model_parameters=parameters, config=config)
    engines.prove(engine, plan, ds_config.stage(config))
    wanted, used = config["optimizer"]["type"], type(engine.basic_optimizer).__name__
    if not used.startswith(wanted):
        raise Skip(f"DeepSpeed took {used} for {wanted}")
    return engine


@dataclass(frozen=True)
class Elementwise(Training):
    """An optimizer that treats each weight by itself equals torch's on whole tensors."""

    optimizer: str  # one of OPTIMIZERS
    stage: int
    ranks: int
    groups: bool = False  # whether vectors have their own rate and no weight decay

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", 1, self.ranks)

    def grouped(self, tensors: list[Tensor]) -> list[Any]:
        if not self.groups:
            return tensors
        rate = 2 * OPTIMIZERS[self.optimizer][1]["lr"]
        return [
            {"params": [tensor for tensor in tensors if not training.is_vector(tensor)]},
            {"params": list(filter(training.is_vector, tensors)), "lr": rate, "weight_decay": 0.0},
        ]

    def plain(self, precision: str, device: str) -> Trace:
        kind, arguments = OPTIMIZERS[self.optimizer]
        model, trace = models.build("fp32", device, precision=precision), Trace()
        master = training.MasterWeights(model, self.plan)
        groups = self.grouped(list(master.weights.values()))
        master.optimizer = getattr(torch.optim, kind)(groups, **arguments)
        trace.origin("weights", master.weights)
        for step in range(training.STEPS):
            loss = training.accumulate(model, master, step, device)
            master.step()
            training.record_step(trace, master.weights, loss, None)
        return trace

    def subject(self, rank: int, device: str) -> Trace:
        kind, arguments = OPTIMIZERS[self.optimizer]
        section = {"type": kind, "params": {**arguments, **AS_IN_TORCH.get(kind, {})}}
        config = {**ds_config.for_stage(self.stage, self.plan), "optimizer": section}
        model = models.build("fp32", device)
        engine = start(model, self.grouped(list(model.parameters())), config, self.plan)
        return engines.train(engine, None, self.plan, device)


@dataclass(frozen=True)
class Muon(Training):
    """Muon orthogonalizes whole matrices, so it must not matter where ZeRO cuts them.

    The reference is DeepSpeed itself, at stage 1 on one rank with one batch. The control is the
    same with the rows reversed, which changes only the rounding.
    """

    optimizer: str
    stage: int
    accum: int
    ranks: int
    reduce_scatter: bool = True

    coarsest_dtype = "bf16"  # in which it orthogonalizes
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan("fp32", "sgd", self.accum, self.ranks)

    def engine(self, stage: int, plan: training.Plan, device: str) -> Model:
        if not hasattr(deepspeed.runtime.config, "MUON_OPTIMIZER"):
            raise Skip("this release has no Muon")
        torch._dynamo.config.disable = True  # compiling its steps would take a minute
        own = {
            "optimizer": {"type": "Muon", "params": MUON},
            "zero_optimization": {"reduce_scatter": self.reduce_scatter},
        }
        model, config = models.build("fp32", device), ds_config.for_stage(stage, plan)
        return start(model, list(model.parameters()), ds_config.merged(config, own), plan)

    def on_one_rank(self, device: str, reverse: bool) -> Trace:
        def step(engine: Model, _: training.Plan, number: int, rank: int, device: str) -> float:
            parts = [
                training.micro_batches(self.plan, number, r, device) for r in range(self.ranks)
            ]
            rows = torch.cat(parts).flatten(0, 1)
            loss = training.loss_of(engine, rows.flip(0) if reverse else rows)
            engine.backward(loss)
            engine.step()
            return float(loss.item())

        if join_alone(device):
            libraries.start_rank(self, device)
        plan, trace = replace(self.plan, accum=1, ranks=1), Trace()
        engine = self.engine(1, plan, device)
        trace.origin("weights", training.trainable(engine.module))
        engines.train(engine, None, plan, device, step, trace=trace)
        trace.steps.pop("grad_norm", None)  # some stages report that of the orthogonalized update
        return trace

    def reference(self, device: str) -> Trace:
        return self.on_one_rank(device, reverse=False)

    def control(self, device: str) -> Trace:
        return self.on_one_rank(device, reverse=True)

    def subject(self, rank: int, device: str) -> Trace:
        return engines.train(self.engine(self.stage, self.plan, device), None, self.plan, device)


FULL = [
    *grid(Elementwise, optimizer=OPTIMIZERS, stage=[2, 3], ranks=[RANKS], groups=[True]),
    *grid(Elementwise, optimizer=["adam", "adagrad"], stage=[0, 1, 3], ranks=[RANKS]),
    *grid(Muon, optimizer=["muon"], stage=range(3), accum=[1], ranks=[RANKS]),
    # Stage 3 refuses Muon together with reduce_scatter.
    *grid(
        Muon, optimizer=["muon"], stage=[2, 3], accum=[1, 2], ranks=[RANKS], reduce_scatter=[False]
    ),
]
QUICK = [Elementwise("adagrad", 0, RANKS)]
