"""A few optimizer steps in plain PyTorch: what every training check is held to."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import models
from .stack import Model, Tensor, torch
from .trace import Trace

STEPS = 4
ROWS, LENGTH = 2, 16
# fp16 gradients underflow without a loss scale. This one is too small to overflow.
LOSS_SCALE = 128.0
# Well below the gradient's norm, so that clipping acts on every step.
MAX_NORM = 0.25


@dataclass(frozen=True)
class Plan:
    dtype: str
    optimizer: str
    accum: int
    ranks: int
    max_norm: float = 0.0
    blueprint: models.Blueprint = models.LLAMA


def make_optimizer(plan: Plan, parameters: Iterable[Tensor]) -> Any:
    if plan.optimizer == "sgd":
        rate = 0.1 * models.HIDDEN / plan.blueprint.hidden
        return torch.optim.SGD(parameters, lr=rate, momentum=0.9)
    # With the usual epsilon, a gradient near zero moves its weight by a full step in whichever
    # direction rounding left it, and that noise would hide real errors in bf16.
    return torch.optim.AdamW(parameters, lr=3e-3, eps=1e-3, weight_decay=0.1)


def trainable(model: Model) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def micro_batches(plan: Plan, step: int, rank: int, device: str) -> Tensor:
    return models.tokens(f"step {step} rank {rank}", (plan.accum, ROWS, LENGTH), device)


def loss_of(model: Model, tokens: Tensor) -> Tensor:
    """Next-token loss. The model's own would bring transformers' averaging rules into the case."""
    logits = model(input_ids=tokens, use_cache=False).logits[:, :-1]
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class MasterWeights:
    """Mixed precision by the book: the optimizer updates a copy kept in at least fp32."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.plan = plan
        self.parameters = trainable(model)
        self.weights = {
            name: parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32)).clone()
            for name, parameter in self.parameters.items()
        }
        self.optimizer = make_optimizer(plan, self.weights.values())
        self.scale = LOSS_SCALE if plan.dtype == "fp16" else 1.0

    def step(self) -> Tensor:
        """Apply the accumulated gradients. Returns their norm before clipping."""
        for name, parameter in self.parameters.items():
            self.weights[name].grad = parameter.grad.to(self.weights[name].dtype) / self.scale
            parameter.grad = None
        limit = self.plan.max_norm or float("inf")
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), limit)
        self.optimizer.step()
        for name, parameter in self.parameters.items():
            parameter.data.copy_(self.weights[name])
        return norm


def train(plan: Plan, precision: str, device: str) -> Trace:
    model = models.build(plan.dtype, device, plan.blueprint, precision)
    master = MasterWeights(model, plan)
    trace = Trace()
    trace.origin("weights", master.weights)
    for step in range(STEPS):
        loss = accumulate(model, master, step, device)
        norm = master.step()
        record_step(trace, master.weights, loss, norm)
    return trace


def accumulate(model: Model, master: MasterWeights, step: int, device: str) -> float:
    """One process takes every rank's micro-batches in turn. Returns their mean loss."""
    plan, total = master.plan, 0.0
    shards = [micro_batches(plan, step, rank, device) for rank in range(plan.ranks)]
    for tokens in itertools.chain(*shards):
        loss = loss_of(model, tokens) / (plan.accum * plan.ranks)
        (loss * master.scale).backward()
        total += loss.item()
    return total


def record_step(trace: Trace, weights: dict[str, Tensor], loss: float, norm: Any) -> None:
    trace.record("weights", weights)
    trace.record("loss", loss)
    if norm is not None:
        trace.record("grad_norm", norm)
