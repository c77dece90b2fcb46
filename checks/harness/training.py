"""Takes a few optimizer steps in plain PyTorch. Every training check is compared with these."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import _memo, models, settings
from .cases import Case
from .stack import Model, Tensor, torch
from .trace import Trace

STEPS = 4
ROWS, LENGTH = 2, 16
# fp16 gradients underflow without a loss scale. This one is too small to overflow.
LOSS_SCALE = 128.0
# Well below the gradient's norm, so that clipping acts on every step.
MAX_NORM = 0.25
# For each event, the step at which it happens and the factor on the last rank's gradient.
_BOOSTS = {"spike": (1, 1e3), "overflow": (1, 1e6), "huge_spike": (STEPS - 1, 1e21)}


@dataclass(frozen=True)
class Plan:
    """Describes a short training run, which the plain runs and the subject both follow."""

    dtype: str
    optimizer: str
    # The number of micro-batches that each rank accumulates for one step.
    accum: int
    ranks: int
    # The norm at which gradients are clipped. Zero switches clipping off.
    max_norm: float = 0.0
    blueprint: models.Blueprint = models.LLAMA
    # Something that happens during the run: a "spike" or "huge_spike" of the gradient, an
    # "overflow" that skips its step, the "growth" of the loss scale, or a learning rate "schedule".
    event: str = ""
    # Whether biases and norm scales get a parameter group of their own, with no weight decay.
    groups: bool = False
    # Whether the weights stay in fp32, with the dtype applied through torch.autocast.
    autocast: bool = False
    momentum: float = 0.9

    @property
    def hyperparameters(self) -> dict[str, Any]:
        if self.optimizer == "sgd":
            return {"lr": 0.1 * models.HIDDEN / self.blueprint.width, "momentum": self.momentum}
        # With the usual epsilon, a gradient near zero moves its weight by a full step in whichever
        # direction rounding left it, and that noise would hide real errors in bf16.
        return {"lr": 3e-3, "eps": 1e-3, "weight_decay": 0.1}

    def boost(self, step: int, rank: int) -> float:
        """Return the factor by which the plan's event multiplies this rank's loss at this step."""
        when, factor = _BOOSTS.get(self.event, (None, 1.0))
        return factor if (step, rank) == (when, self.ranks - 1) else 1.0

    def skips(self, step: int) -> bool:
        """Return whether the gradient overflows at this step, so that the update is skipped."""
        return self.event == "overflow" and self.boost(step, self.ranks - 1) > 1


@dataclass(frozen=True)
class Training(Case):
    """A case that trains. Subclasses give a `plan` and a `subject`, and inherit the plain runs."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("torch", "transformers", "deepspeed")

    @property
    def plan(self) -> Plan:
        raise NotImplementedError

    def plain(self, precision: str, device: str) -> Trace:
        return train(self.plan, precision, device)


def make_optimizer(plan: Plan, parameters: Iterable[Tensor]) -> Any:
    tensors = list(parameters)
    groups: list[dict[str, Any]] = [{"params": tensors}]
    if plan.groups:
        groups = [
            {"params": [tensor for tensor in tensors if not is_vector(tensor)]},
            {"params": list(filter(is_vector, tensors)), "weight_decay": 0.0},
        ]
    kind = torch.optim.SGD if plan.optimizer == "sgd" else torch.optim.AdamW
    return kind(groups, **plan.hyperparameters)


def make_scheduler(plan: Plan, optimizer: Any) -> Any:
    if plan.event != "schedule":
        return None
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / STEPS)


def is_vector(tensor: Tensor) -> bool:
    """Return whether the tensor is a bias or a norm's scale, even if ZeRO-3 has partitioned it."""
    return len(getattr(tensor, "ds_shape", tensor.shape)) < 2


def trainable(model: Model) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def gradients(model: Model) -> dict[str, Tensor]:
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def without_dropout(model: Model) -> Model:
    """Return the model in training mode, with every rate of dropout at zero."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if "drop" in name and isinstance(value, float):
                setattr(module, name, 0.0)
    return model.train()


def micro_batches(plan: Plan, step: int, rank: int, device: str) -> Tensor:
    """Return the tokens of each micro-batch that this rank trains on at this step."""
    return models.tokens(f"step {step} rank {rank}", (plan.accum, ROWS, LENGTH), device)


def loss_of(model: Model, tokens: Tensor, use_cache: bool | None = False) -> Tensor:
    """Return the next-token loss.

    The model's own loss is not used, as it would bring transformers' averaging rules into the case.
    """
    logits = model(input_ids=tokens, use_cache=use_cache).logits[:, :-1]
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class MasterWeights:
    """Textbook mixed precision: the optimizer updates a copy of the weights in at least fp32."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.plan = plan
        self.parameters = trainable(model)
        self.weights = {
            name: parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32)).clone()
            for name, parameter in self.parameters.items()
        }
        self.optimizer = make_optimizer(plan, self.weights.values())
        self.scheduler = make_scheduler(plan, self.optimizer)
        self.scale = LOSS_SCALE if plan.dtype == "fp16" else 1.0

    def step(self) -> Tensor:
        """Apply the accumulated gradients, and return their norm before clipping."""
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                self.weights[name].grad = parameter.grad.to(self.weights[name].dtype) / self.scale
                parameter.grad = None
        limit = self.plan.max_norm or float("inf")
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), limit)
        self.optimizer.step()
        if self.scheduler:
            self.scheduler.step()
        for name, parameter in self.parameters.items():
            parameter.data.copy_(self.weights[name])
        return norm


def plain_model(plan: Plan, precision: str, device: str) -> tuple[Model, Any]:
    """Return the model of a plain run, and the context in which to call it."""
    mixed = plan.autocast and precision not in ("fp64", "fp32")
    model = models.build(plan.dtype, device, plan.blueprint, "fp32" if mixed else precision)
    if not mixed:
        return model, contextlib.nullcontext()
    return model, torch.autocast(device, models.torch_dtype(precision))


@_memo.once
def train(plan: Plan, precision: str, device: str) -> Trace:
    """Return the trace of the plain run. Cases with the same plan share one run."""
    # A check's own code may call any library.
    if not settings.SHARED or plan.blueprint.edits or type(plan) is not Plan:
        return _trace_of(plan, precision, device)
    unused = ["datasets", "deepspeed", "trl"]
    if not settings.MODEL:  # transformers calls these two only when it loads a saved model
        unused += ["accelerate", "peft"]
    return _memo.across_probes(_trace_of, plan, precision, device, unused=unused)


def _trace_of(plan: Plan, precision: str, device: str) -> Trace:
    return fit(plan, precision, device)[1]


def fit(plan: Plan, precision: str, device: str) -> tuple[Model, Trace]:
    """Follow the plan in one process, and return the trained model and the trace."""
    model, context = plain_model(plan, precision, device)
    return model, follow(plan, model, device, context)


def follow(plan: Plan, model: Model, device: str, context: Any = None) -> Trace:
    """Train this model as the plan says, in one process."""
    master = MasterWeights(model, plan)
    trace = Trace()
    trace.origin("weights", master.weights)
    for step in range(STEPS):
        loss = accumulate(model, master, step, device, context)
        if plan.skips(step):
            model.zero_grad(set_to_none=True)
            norm = None
        else:
            norm = master.step()
        record_step(trace, master.weights, loss, norm)
    return trace


def accumulate(
    model: Model, master: MasterWeights, step: int, device: str, context: Any = None
) -> float:
    """Accumulate the gradients of all ranks' micro-batches, and return their mean loss."""
    plan, total = master.plan, 0.0
    for rank in range(plan.ranks):
        for tokens in micro_batches(plan, step, rank, device):
            with context or contextlib.nullcontext():
                loss = loss_of(model, tokens) / (plan.accum * plan.ranks)
            (loss * master.scale * plan.boost(step, rank)).backward()
            total += loss.item()
    return total


def record_step(trace: Trace, weights: dict[str, Tensor], loss: float, norm: Any) -> None:
    trace.record("weights", weights)
    trace.record("loss", loss)
    if norm is not None:
        trace.record("grad_norm", norm)
