"""Finds the settings that the job asked a library for, where the library built the optimizer."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..patching import wrap_on_import

_IN_THE_FORMULA = ("betas", "eps", "weight_decay", "momentum")
BY_OPTIMIZER: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def watch() -> None:
    wrap_on_import("transformers.trainer", "Trainer.create_optimizer", _create)


def _create(usual: Callable[..., Any], trainer: Any, *arguments: Any, **options: Any) -> Any:
    given = trainer.args
    # Otherwise the job, a subclass or a named method has a say in the settings.
    is_the_trainers_own = (
        trainer.optimizer is None
        and getattr(type(trainer).create_optimizer, "__wrapped__", None) is usual
        and not getattr(trainer, "optimizer_cls_and_kwargs", None)
        and not getattr(given, "optim_args", None)
        and getattr(given.optim, "value", given.optim).startswith("adamw_torch")
    )
    created = usual(trainer, *arguments, **options)
    if is_the_trainers_own:
        asked = {"betas": (given.adam_beta1, given.adam_beta2), "eps": given.adam_epsilon}
        trained = (p for p in trainer.model.parameters() if p.requires_grad)
        if any(len(getattr(p, "ds_shape", p.shape)) > 1 for p in trained):
            asked["weight_decay"] = given.weight_decay  # it spares biases and norms
        has_a_usual_schedule = (
            trainer.lr_scheduler is None
            and type(trainer).create_scheduler.__module__ == usual.__module__
            and given.lr_scheduler_type != "greedy"
        )
        if has_a_usual_schedule:
            asked["highest_lr"] = given.learning_rate
        BY_OPTIMIZER[trainer.optimizer] = asked
    return created


def read_from(engine: Any) -> None:
    """Take in what DeepSpeed's config says of the optimizer, if DeepSpeed has built that."""
    optimizer: Any = getattr(engine, "basic_optimizer", None)
    if not hasattr(optimizer, "defaults") or engine.client_optimizer is not None:
        return
    params, groups = engine.optimizer_params() or {}, optimizer.param_groups
    asked = {
        name: params[name]
        for name in _IN_THE_FORMULA
        # The job's own groups, or a schedule, may set the optimizer's default aside.
        if name in params and any(g.get(name) == optimizer.defaults.get(name) for g in groups)
    }
    # A warm-up rises to the highest rate that the config names. Other schedules may pass it.
    own_rate = params.get("lr") if len(groups) == 1 else None
    peak = (engine.scheduler_params() or {}).get("warmup_max_lr", own_rate)
    if (engine.scheduler_name() or "").startswith("Warmup") and isinstance(peak, float):
        asked["highest_lr"] = peak
    BY_OPTIMIZER[optimizer] = asked
