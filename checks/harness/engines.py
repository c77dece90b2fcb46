"""Starts a DeepSpeed engine, trains with it, and checks that it runs as it was asked to."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from . import ds_config, models, ranks, training
from .cases import Skip
from .ds_config import Config
from .failures import refusal_is_a_skip
from .stack import Model, Tensor, accelerate, deepspeed, dist, torch, transformers
from .trace import Trace
from .training import Plan


def load_partitioned(model: Model, config: Config) -> Model:
    """Save the model and load it again under zero.Init, as one too large for a GPU is loaded."""
    save(model)
    with loading_for_zero(config):
        return load_saved_partitioned(model)


@contextlib.contextmanager
def loading_for_zero(config: Config) -> Iterator[None]:
    """Within this context, transformers loads models under zero.Init."""
    if hasattr(transformers.integrations, "__path__"):
        module = importlib.import_module("transformers.integrations.deepspeed")
    else:
        module = importlib.import_module("transformers.deepspeed")
    held = module.HfDeepSpeedConfig(config)  # transformers keeps only a weak reference
    yield
    del held


def save(model: Model, **options: Any) -> None:
    """Save the model for `load_saved_partitioned`. Every rank must make this call."""
    if dist.get_rank() == 0:
        model.save_pretrained("saved", **options)
    dist.barrier()


def load_saved_partitioned(model: Model) -> Model:
    """Load the saved model. transformers must already have been told to use zero.Init."""
    loaded = type(model).from_pretrained("saved", torch_dtype=model.dtype).train()
    prove_zero_init(loaded)
    return loaded


def prove_zero_init(model: Model) -> None:
    """Skip the case unless transformers has made the model under zero.Init."""
    if not hasattr(next(model.parameters()), "ds_id"):
        raise Skip("transformers did not use zero.Init")


def start(
    model: Model, plan: Plan, config: Config, via_accelerate: bool = False
) -> tuple[Model, Any]:
    """Return a new engine and its torch optimizer, which is None if the config names one."""
    parameters = list(training.trainable(model).values())
    optimizer = None if "optimizer" in config else training.make_optimizer(plan, parameters)
    with refusal_is_a_skip():
        if via_accelerate:
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
            engine, _ = accelerate.Accelerator(deepspeed_plugin=plugin).prepare(model, optimizer)
        else:
            engine, *_ = deepspeed.initialize(
                model=model,
                model_parameters=parameters,
                optimizer=optimizer,
                lr_scheduler=training.make_scheduler(plan, optimizer),
                config=config,
            )
    return engine, optimizer


def step(engine: Model, plan: Plan, number: int, rank: int, device: str) -> float:
    """Take one optimizer step, and return this rank's mean loss."""
    total = 0.0
    for tokens in training.micro_batches(plan, number, rank, device):
        loss = training.loss_of(engine, tokens)
        total += loss.item() / plan.accum
        engine.backward(loss * plan.boost(number, rank))
        engine.step()
    return total


def train(
    engine: Model,
    optimizer: Any,
    plan: Plan,
    device: str,
    take_step: Callable[[Model, Plan, int, int, str], float] = step,
    numbers: Iterable[int] = range(training.STEPS),
    trace: Trace | None = None,
) -> Trace:
    """Take the steps with these numbers, and record weights, loss and gradient norm after each."""
    trace = trace or Trace()
    for number in numbers:
        loss = ranks.mean(take_step(engine, plan, number, dist.get_rank(), device), device)
        norm = None if plan.skips(number) else engine.get_global_grad_norm()
        training.record_step(trace, master_weights(engine, optimizer, plan), loss, norm)
    return trace


def prove_hybrid(engine: Model) -> None:
    """Skip the case unless the hybrid engine has replaced every layer."""
    if len(getattr(engine, "_inference_containers", [])) != engine.module.config.num_hidden_layers:
        architecture = engine.module.config.model_type
        raise Skip(f"the hybrid engine did not replace the layers of {architecture}")


def prove(engine: Model, plan: Plan, stage: int, offload: bool = False) -> None:
    """Skip the case unless the engine has the stage, ranks, dtype and offload that were asked for.

    Libraries silently fall back to plain PyTorch, and that must not count as a pass.
    """
    if not isinstance(engine, deepspeed.DeepSpeedEngine):
        raise Skip(f"DeepSpeed was not used: the model is a {type(engine).__name__}")
    optimizer, parameter = engine.optimizer, next(engine.module.parameters())
    kind = type(optimizer).__name__
    offloads = any(getattr(optimizer, name, None) for name in ("cpu_offload", "offload_optimizer"))
    for feature, actual, wanted in [
        ("the ZeRO stage", int(engine.zero_optimization_stage()), stage),
        ("a ZeRO optimizer", "Zero" in kind or (stage, kind) == (1, "BF16_Optimizer"), stage > 0),
        ("partitioned parameters", hasattr(parameter, "ds_id"), stage == 3),
        ("the rank count", engine.dp_world_size, plan.ranks),
        ("the dtype", parameter.dtype, models.torch_dtype(plan.dtype)),
        ("offload", offloads, offload),
    ]:
        if actual != wanted:
            raise Skip(f"DeepSpeed did not run as asked: {feature} is {actual}, not {wanted}")


def prove_config(engine: Model, plan: Plan, config: Config) -> None:
    """Like `prove`, with what was asked for read from a config file."""
    plan = replace(plan, dtype=ds_config.weights_dtype(config, plan.dtype))
    prove(engine, plan, ds_config.stage(config), ds_config.offloads(config))
    if ds_config.autocast_dtype(config) and not engine.torch_autocast_enabled():
        raise Skip("DeepSpeed did not switch torch_autocast on")


def master_weights(engine: Model, optimizer: Any, plan: Plan) -> dict[str, Tensor]:
    """Return the full weights that the optimizer updates. Every rank must make this call."""
    parameters = training.trainable(engine.module)
    in_fp32 = all(parameter.dtype == torch.float32 for parameter in parameters.values())
    if in_fp32 and engine.zero_optimization_stage() < 3:
        return parameters
    if not engine.zero_optimization_stage():
        if plan.groups:
            parameters = dict(sorted(parameters.items(), key=lambda p: training.is_vector(p[1])))
        groups = (optimizer or engine.basic_optimizer).param_groups
        held = [tensor for group in groups for tensor in group["params"]]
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
