"""Starts a DeepSpeed engine, steps it, and looks inside it."""

from __future__ import annotations

from typing import Any

from . import models, training
from .cases import Skip
from .ds_config import Config
from .failures import refusal_is_a_skip
from .stack import Model, Tensor, accelerate, deepspeed, dist, torch
from .training import Plan


def start(
    model: Model, plan: Plan, config: Config, via_accelerate: bool = False
) -> tuple[Model, Any]:
    """The engine, and the torch optimizer inside it."""
    optimizer = training.make_optimizer(plan, training.trainable(model).values())
    with refusal_is_a_skip():
        if via_accelerate:
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
            engine, _ = accelerate.Accelerator(deepspeed_plugin=plugin).prepare(model, optimizer)
        else:
            deepspeed.init_distributed(dist.get_backend())
            engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    return engine, optimizer


def step(engine: Model, plan: Plan, number: int, rank: int, device: str) -> float:
    """One optimizer step. Returns this rank's mean loss."""
    total = 0.0
    for tokens in training.micro_batches(plan, number, rank, device):
        loss = training.loss_of(engine, tokens)
        total += loss.item() / plan.accum
        engine.backward(loss)
        engine.step()
    return total


def prove_hybrid(engine: Model, plan: Plan) -> None:
    if len(getattr(engine, "_inference_containers", [])) != engine.module.config.num_hidden_layers:
        architecture = plan.blueprint.architecture
        raise Skip(f"the hybrid engine did not replace the layers of {architecture}")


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
        ("the dtype", parameter.dtype, models.torch_dtype(plan.dtype)),
        ("offload", offloads, offload),
    ]:
        if actual != wanted:
            raise Skip(f"DeepSpeed did not run as asked: {feature} is {actual}, not {wanted}")


def master_weights(engine: Model, optimizer: Any) -> dict[str, Tensor]:
    """The weights that the optimizer updates, whole. Every rank must call this together."""
    parameters = training.trainable(engine.module)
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
