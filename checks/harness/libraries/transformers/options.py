"""Sets of TrainingArguments that promise to leave the training steps alone."""

from __future__ import annotations

from typing import Any

from ...cases import Skip
from ...stack import Model

_RECOMPUTED = {"gradient_checkpointing": True, "ddp_find_unused_parameters": False}
_EVALUATING = {"eval_strategy": "steps", "eval_steps": 1}
_WORKERS = {"dataloader_num_workers": 2}

OPTIONS: dict[str, dict[str, Any]] = {
    "recomputed": _RECOMPUTED,
    "reentrant": {**_RECOMPUTED, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
    "partly_recomputed": {
        "activation_checkpointing": True,
        "activation_checkpointing_kwargs": {"every_n_layers": 2},
    },
    "cached": {"use_cache": True},
    "emptied_cache": {"torch_empty_cache_steps": 1},
    "found_batch_size": {"auto_find_batch_size": True},
    "counted_tokens": {"include_num_input_tokens_seen": True},
    "logged": {"logging_first_step": True, "logging_nan_inf_filter": False},
    "deterministic": {"full_determinism": True},
    "evaluating": {**_EVALUATING, "eval_on_start": True},
    "evaluating_in_bf16": {**_EVALUATING, "bf16_full_eval": True},
    "saving": {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 1},
    "saving_the_model": {"save_strategy": "steps", "save_steps": 1, "save_only_model": True},
    "other_order": {"data_seed": 7},
    "whole_batches": {"dataloader_drop_last": True, "dataloader_pin_memory": False},
    "workers": {**_WORKERS, "dataloader_persistent_workers": True, "dataloader_prefetch_factor": 3},
    "unordered_workers": {**_WORKERS, "dataloader_in_order": False},
    "all_columns": {"remove_unused_columns": False, "label_names": ["labels"]},
    "by_length": {"group_by_length": True},
    "length_sampler": {"train_sampling_strategy": "group_by_length"},
    "dispatched": {"accelerator_config": {"dispatch_batches": True}},
    "tokens_averaged": {"average_tokens_across_devices": True},
    "tokens_apart": {"average_tokens_across_devices": False},
    "small_buckets": {"ddp_bucket_cap_mb": 0, "ddp_broadcast_buffers": False},
    "static_graph": {"ddp_static_graph": True},
}


def is_patched_by_liger(model: Model) -> bool:
    return any("liger" in module.forward.__module__ for module in model.modules())


def prove_options(trainer: Any, options: dict[str, Any]) -> None:
    """Skip the case if the trainer has switched off an option that it was given."""
    for name in [name for name, value in options.items() if value]:
        if name in ("gradient_checkpointing", "activation_checkpointing"):
            active = trainer.model.is_gradient_checkpointing
        elif name == "use_liger_kernel":
            active = is_patched_by_liger(trainer.model)
        else:
            active = getattr(trainer, name, getattr(trainer.args, name, True))
        if active is False or active is None:
            raise Skip(f"the trainer has switched {name} off")
