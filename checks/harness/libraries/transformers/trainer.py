"""Builds a Trainer that follows a training plan.

`ds_file` is the label of a DeepSpeed file or of an accelerate file that asks for DeepSpeed, or
"plain" for a Trainer without it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ... import ds_config, engines, settings, training
from ...cases import Reads, Skip
from ...failures import refusal_is_a_skip
from ...stack import Model, transformers
from ..accelerate.config_file import deepspeed_config
from ..deepspeed.options import require_checkable
from .adapters import training_arguments

# Trainer logs the loss with four decimals.
ROUNDING = 5e-5


def needs(ds_file: str) -> tuple[str, ...]:
    """Return the packages that a Trainer with this config needs."""
    packages = ("torch", "transformers", "accelerate")
    return packages if ds_file == "plain" else (*packages, "deepspeed")


def _is_accelerate_file(ds_file: str) -> bool:
    return ds_file in settings.ACCELERATE_CONFIGS and ds_file not in settings.DS_CONFIGS


def config_of(ds_file: str) -> ds_config.Config:
    """Return what DeepSpeed is given."""
    if _is_accelerate_file(ds_file):
        return deepspeed_config(settings.ACCELERATE_CONFIGS[ds_file])
    return dict(settings.DS_CONFIGS.get(ds_file, {}))


def reads(ds_file: str, training_run: bool = False) -> Reads:
    """Return the settings that a Trainer with this config reads."""
    if ds_file == "plain":
        return Reads(training_run=training_run)
    if _is_accelerate_file(ds_file):
        return Reads(accelerate_configs=(ds_file,), training_run=training_run)
    return Reads(ds_configs=(ds_file,), training_run=training_run)


def options(plan: training.Plan) -> dict[str, Any]:
    """Return the TrainingArguments that follow the plan, save nothing and log every step."""
    hyperparameters = plan.hyperparameters
    return {
        "output_dir": "trained",
        "optim": {"sgd": "sgd", "adamw": "adamw_torch"}[plan.optimizer],
        "learning_rate": hyperparameters["lr"],
        "adam_epsilon": hyperparameters.get("eps", 0.0),
        "weight_decay": hyperparameters.get("weight_decay", 0.0),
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
    }


def make(
    model: Model,
    rows: Any,
    ds_file: str,
    plan: training.Plan,
    device: str,
    kind: Any = None,
    **more: Any,
) -> Any:
    """Return a Trainer, or an instance of the subclass `kind`. `more` holds TrainingArguments."""
    config = config_of(ds_file)
    require_checkable(config)
    dtype = ds_config.weights_dtype(config, plan.dtype)
    chosen = {**options(replace(plan, dtype=dtype)), **more}
    if ds_file != "plain":
        chosen["deepspeed"] = ds_config.for_trainer(config)
    with refusal_is_a_skip():
        arguments = training_arguments(device, **chosen)
        kind = kind or transformers.Trainer
        return kind(model=model, args=arguments, train_dataset=rows, eval_dataset=rows)


def prove(trainer: Any, ds_file: str, plan: training.Plan) -> None:
    """Skip the case unless the Trainer uses every rank, and DeepSpeed if it was asked to."""
    if ds_file != "plain":
        engines.prove_config(trainer.model_wrapped, plan, config_of(ds_file))
    elif trainer.args.world_size != plan.ranks:
        raise Skip(f"Trainer sees {trainer.args.world_size} of the {plan.ranks} ranks")


def weights(trainer: Any, ds_file: str, plan: training.Plan) -> dict[str, Any]:
    """Return the weights that the Trainer's optimizer updates. Every rank must make this call."""
    prove(trainer, ds_file, plan)
    if ds_file == "plain":
        return training.trainable(trainer.model)
    engine = trainer.model_wrapped
    return engines.master_weights(engine, engine.basic_optimizer, plan)


def as_logged(loss: float, precision: str) -> float:
    """Return a plain run's loss. The control's is given the error of Trainer's rounding."""
    return loss if precision == "fp64" else loss + ROUNDING
