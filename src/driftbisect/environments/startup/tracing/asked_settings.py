"""Finds the settings that the job asked a library for, where the library built the optimizer."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..patching import after_import, wrap

_IN_THE_FORMULA = ("betas", "eps", "weight_decay", "momentum")
_of_trainers: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def watch() -> None:
    after_import("transformers.trainer", lambda m: wrap(m.Trainer, "create_optimizer", _create))


def _create(usual: Callable[..., Any], trainer: Any, *arguments: Any, **options: Any) -> Any:
    asked = trainer.args
    # Otherwise the job, a subclass or a named method has a say in the settings.
    is_the_trainers_own = (
        trainer.optimizer is None
        and getattr(type(trainer).create_optimizer, "__wrapped__", None) is usual
        and not getattr(trainer, "optimizer_cls_and_kwargs", None)
        and not getattr(asked, "optim_args", None)
        and getattr(asked.optim, "value", asked.optim).startswith("adamw_torch")
    )
    created = usual(trainer, *arguments, **options)
    if is_the_trainers_own:
        _of_trainers[trainer.optimizer] = {
            "betas": (asked.adam_beta1, asked.adam_beta2),
            "eps": asked.adam_epsilon,
            "weight_decay": asked.weight_decay,
            **({} if trainer.lr_scheduler else {"highest_lr": asked.learning_rate}),
        }
    return created


def of(optimizer: Any, engine: Any) -> dict[str, Any]:
    """Return what Trainer's arguments or DeepSpeed's config say of this optimizer, if anything."""
    if engine is None or engine.basic_optimizer is not optimizer or engine.client_optimizer:
        return _of_trainers.get(optimizer, {})
    params = engine.optimizer_params() or {}
    asked = {name: params[name] for name in _IN_THE_FORMULA if name in params}
    # A warm-up rises to the highest rate that the config names. Other schedules may pass it.
    is_a_warm_up = (engine.scheduler_name() or "").startswith("Warmup")
    peak = (engine.scheduler_params() or {}).get("warmup_max_lr", params.get("lr"))
    has_own_rates = len({group.get("initial_lr") for group in optimizer.param_groups}) > 1
    if is_a_warm_up and isinstance(peak, float) and not has_own_rates:
        asked["highest_lr"] = peak
    return asked
