"""Looks inside a DeepSpeed engine."""

from __future__ import annotations

from typing import Any

from .cases import Skip
from .models import torch_dtype
from .stack import Model, Tensor, deepspeed, torch
from .training import Plan


def prove(engine: Model, plan: Plan, stage: int, offload: bool = False) -> None:
    """Libraries fall back to plain PyTorch without a word, and that must not count as a pass."""
    if not isinstance(engine, deepspeed.DeepSpeedEngine):
        raise Skip(f"DeepSpeed was not used: the model is a {type(engine).__name__}")
    optimizer, parameter = engine.optimizer, next(engine.module.parameters())
    offloads = any(getattr(optimizer, name, None) for name in ("cpu_offload", "offload_optimizer"))
    for feature, actual, wanted in [
        ("the ZeRO stage", int(engine.zero_optimization_stage()), stage),
        ("a ZeRO optimizer", "Zero" in type(optimizer).__name__, stage > 0),
        ("partitioned parameters", hasattr(parameter, "ds_id"), stage == 3),
        ("the rank count", engine.dp_world_size, plan.ranks),
        ("the dtype", parameter.dtype, torch_dtype(plan.dtype)),
        ("offload", offloads, offload),
    ]:
        if actual != wanted:
            raise Skip(f"DeepSpeed did not run as asked: {feature} is {actual}, not {wanted}")


def master_weights(engine: Model, optimizer: Any) -> dict[str, Tensor]:
    """The weights that the optimizer updates, whole. Every rank must call this together."""
    parameters = dict(engine.module.named_parameters())
    if not engine.zero_optimization_stage():
        held = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        # Without ZeRO the optimizer holds them itself, either one by one or as one flat tensor.
        flat = torch.cat([tensor.detach().flatten() for tensor in held])
        sizes = [parameter.numel() for parameter in parameters.values()]
        if len(flat) == sum(sizes):
            parts = zip(parameters.items(), flat.split(sizes))
            return {name: part.view_as(parameter) for (name, parameter), part in parts}
    gather = deepspeed.utils.safe_get_full_fp32_param
    weights = {name: gather(parameter) for name, parameter in parameters.items()}
    if any(weight is None for weight in weights.values()):
        raise Skip("this release does not give out its master weights")
    return weights
