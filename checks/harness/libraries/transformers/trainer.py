"""Sets a Trainer up to follow a plan."""

from __future__ import annotations

from typing import Any

from ... import settings, training
from ...cases import Reads, Skip
from ...failures import refusal_is_a_skip
from ...stack import Model, transformers
from ..deepspeed import config as ds_config
from ..deepspeed import engines
from .adapters import training_arguments


def needs(setup: str) -> tuple[str, ...]:
    """A setup is "plain", or the name of a DeepSpeed file."""
    return ("torch", "transformers", "accelerate", *["deepspeed"] * (setup != "plain"))


def reads(setup: str, training_run: bool = False) -> Reads:
    """Return the settings that a Trainer with this config reads."""
    ds_configs = () if setup == "plain" else (setup,)
    return Reads(ds_configs=ds_configs, training_run=training_run)


def make(
    model: Model,
    rows: Any,
    setup: str,
    plan: training.Plan,
    device: str,
    kind: Any = None,
    **more: Any,
) -> Any:
    numbers = plan.hyperparameters
    options = {
        "output_dir": "trained",
        "optim": {"sgd": "sgd", "adamw": "adamw_torch"}[plan.optimizer],
        "learning_rate": numbers["lr"],
        "adam_epsilon": numbers.get("eps", 0.0),
        "weight_decay": numbers.get("weight_decay", 0.0),
        "lr_scheduler_type": "linear" if plan.event == "schedule" else "constant",
        "max_grad_norm": plan.max_norm,
        "per_device_train_batch_size": training.ROWS,
        "gradient_accumulation_steps": plan.accum,
        "bf16": plan.dtype == "bf16",
        "fp16": plan.dtype == "fp16",
        "save_strategy": "no",
        "logging_steps": 1,
        "report_to": [],
        "disable_tqdm": True,
        "seed": settings.SEED,
        **more,
    }
    if setup != "plain":
        options["deepspeed"] = ds_config.for_trainer(settings.DS_CONFIGS[setup])
    with refusal_is_a_skip():
        arguments = training_arguments(device, **options)
        return (kind or transformers.Trainer)(model=model, args=arguments, train_dataset=rows)


def prove(trainer: Any, setup: str, plan: training.Plan) -> None:
    if setup != "plain":
        config = settings.DS_CONFIGS[setup]
        engines.prove(
            trainer.model_wrapped, plan, ds_config.stage(config), ds_config.offloads(config)
        )
    elif trainer.args.world_size != plan.ranks:
        raise Skip(f"Trainer sees {trainer.args.world_size} of the ranks")


def weights(trainer: Any, setup: str, plan: training.Plan) -> dict[str, Any]:
    prove(trainer, setup, plan)
    if setup == "plain":
        return training.trainable(trainer.model)
    engine = trainer.model_wrapped
    return engines.master_weights(engine, engine.basic_optimizer, plan)
