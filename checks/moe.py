"""Experts get the right tokens, and train alike in one process and spread over ranks."""

from __future__ import annotations

import copy
import importlib
from dataclasses import dataclass

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    Training,
    ds_config,
    engines,
    grid,
    models,
    ranks,
    trace,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.libraries.torch.compiling import run_helpers_as_written
from harness.settings import RANKS
from harness.stack import Model, Tensor, deepspeed, torch

TITLE = Title("training a mixture of experts", labels={"expert_ranks1": ""})

EXPERTS = 2 * RANKS
# The tokens and the experts of a gate that is checked alone.
TOKENS, GATED = 32, 8
# The module that the mixture of experts replaces.
PLACE = "model.layers.0.mlp"


def add_experts(model: Model) -> None:
    """Replace the first layer's MLP with a mixture of experts in plain PyTorch.

    Each token goes to its likeliest expert, whose output is weighted by that likelihood.
    """
    layer, mixture = model.model.layers[0], torch.nn.Module()
    mixture.gate = torch.nn.Linear(model.config.hidden_size, EXPERTS, bias=False)
    mixture.experts = torch.nn.ModuleList(copy.deepcopy(layer.mlp) for _ in range(EXPERTS))

    def forward(states: Tensor) -> Tensor:
        shares = mixture.gate(states).softmax(-1)
        shares = shares * torch.nn.functional.one_hot(shares.argmax(-1), EXPERTS)
        return sum(
            shares[..., n, None] * expert(states) for n, expert in enumerate(mixture.experts)
        )

    mixture.forward = forward
    layer.mlp = mixture


@dataclass(frozen=True)
class Moe(Training):
    """The cases are all in fp32, because rounding would send a token to another expert."""

    stage: int
    expert_ranks: int  # the number of ranks that the experts are spread over
    accum: int
    ranks: int
    clip: bool = False

    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        blueprint = models.Blueprint(edits=(add_experts,))
        max_norm = training.MAX_NORM if self.clip else 0.0
        return training.Plan("fp32", "sgd", self.accum, self.ranks, max_norm, blueprint)

    def subject(self, rank: int, device: str) -> Trace:
        run_helpers_as_written(device)
        model = models.build("fp32", device, self.plan.blueprint)
        names = self.spread(model, rank)
        utils = importlib.import_module("deepspeed.moe.utils")
        whole = {"params": list(model.parameters()), "name": "all"}
        groups = utils.split_params_into_different_moe_groups_for_optimizer(whole)
        with refusal_is_a_skip():
            engine, *_ = deepspeed.initialize(
                model=model,
                optimizer=torch.optim.SGD(groups, **self.plan.hyperparameters),
                config=ds_config.for_stage(self.stage, self.plan),
            )
        engines.prove(engine, self.plan, self.stage)
        if not engine.has_moe_layers:
            raise Skip("DeepSpeed did not find the experts")

        run = Trace()
        for step in range(training.STEPS):
            loss = ranks.mean(engines.step(engine, self.plan, step, rank, device), device)
            # Each rank holds only some of the experts, so their weights are gathered.
            own = {names.get(p, name): p.detach().cpu() for name, p in model.named_parameters()}
            others = {name: p for part in ranks.gathered(own) for name, p in part.items()}
            training.record_step(run, others | own, loss, None)
        return run

    def spread(self, model: Model, rank: int) -> dict[Tensor, str]:
        """Swap in DeepSpeed's MoE layer, and return the plain model's names for its weights."""
        plain = model.get_submodule(PLACE)
        layer = importlib.import_module("deepspeed.moe.layer").MoE(
            model.config.hidden_size,
            plain.experts[0],
            num_experts=EXPERTS,
            ep_size=self.expert_ranks,
            capacity_factor=EXPERTS,  # so that no token is dropped
            use_rts=False,
        )
        local = layer.deepspeed_moe.experts.deepspeed_experts
        first = rank % self.expert_ranks * len(local)
        parts = {"gate": layer.deepspeed_moe.gate.wg}
        parts |= {f"experts.{first + number}": expert for number, expert in enumerate(local)}
        for path, part in parts.items():
            part.load_state_dict(plain.get_submodule(path).state_dict())
        # The layer also returns an auxiliary loss and counts, which the model does not expect.
        layer.register_forward_hook(lambda module, inputs, outputs: outputs[0])
        model.model.layers[0].mlp = layer.to(model.device)
        return {
            parameter: f"{PLACE}.{path}.{name}"
            for path, part in parts.items()
            for name, parameter in part.named_parameters()
        }


@dataclass(frozen=True)
class Gate(Case):
    """Each expert gets the tokens that choose it or, if they are too many, as many as it holds."""

    what: str
    top: int  # the number of experts that each token chooses
    capacity: float  # as a multiple of an even share
    # A constant that is added to every logit, and so changes no choice.
    shift: int = 0

    needs = ("torch", "deepspeed")
    reads = Reads()

    def logits(self, device: str) -> Tensor:
        """Some experts are much more popular than others."""
        noise = models.normal("gate", TOKENS, GATED)
        return (noise + torch.linspace(-1, 1, GATED) + self.shift).float().to(device)

    def plain(self, precision: str, device: str) -> Trace:
        chosen = torch.bincount(self.logits(device).topk(self.top).indices.flatten(), None, GATED)
        return trace.of(tokens=chosen.clamp(max=int(self.capacity * self.top * TOKENS / GATED)))

    def subject(self, rank: int, device: str) -> Trace:
        run_helpers_as_written(device)
        kind = importlib.import_module("deepspeed.moe.layer").MoE
        options = {"k": self.top, "capacity_factor": self.capacity, "min_capacity": 1}
        if self.top == 2:
            options["top2_2nd_expert_sampling"] = False
        with refusal_is_a_skip():
            layer = kind(GATED, torch.nn.Linear(GATED, GATED), GATED, **options).to(device)
            layer.set_deepspeed_parallelism()
            layer.deepspeed_moe.gate.wg.weight.data = torch.eye(GATED, device=device)
            counts: list[int] = []
            for expert in layer.deepspeed_moe.experts.deepspeed_experts:  # an empty place is zeros
                expert.register_forward_pre_hook(
                    lambda _, x: counts.append(int(x[0].any(-1).sum()))
                )
            layer(self.logits(device)[None])
        return trace.of(tokens=counts)


GATES = grid(Gate, what=["gate"], top=[1, 2, 3], capacity=[1.0, 2.0], shift=[0, -5])
FULL = [
    *GATES,
    *grid(Moe, stage=range(3), expert_ranks=[1, RANKS], accum=[1, 2], ranks=[RANKS]),
    *grid(Moe, stage=range(3), expert_ranks=[RANKS], accum=[1], ranks=[RANKS], clip=[True]),
]
QUICK = [Moe(2, expert_ranks=1, accum=1, ranks=RANKS)]
ON_CHANGE = {
    "deepspeed/moe/*": [*GATES, Moe(2, RANKS, 2, RANKS), Moe(1, RANKS, 1, RANKS, clip=True)]
}
