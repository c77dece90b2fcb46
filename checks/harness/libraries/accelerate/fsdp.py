"""Switches FSDP on as `accelerate launch` does, from the fsdp_config section of a config file."""

from __future__ import annotations

import os
from typing import Any

from ... import engines, settings
from ...cases import Skip
from ...stack import Model, accelerate, torch
from .. import active_adapters
from ..torch import fsdp

# What `accelerate launch` takes where a file says nothing.
_DEFAULTS = {
    "fsdp_version": 1,
    "fsdp_sharding_strategy": "FULL_SHARD",
    "fsdp_reshard_after_forward": True,
    "fsdp_min_num_params": 100_000_000,
    "fsdp_use_orig_params": True,
    "fsdp_cpu_ram_efficient_loading": True,
    "fsdp_sync_module_states": True,
}
# Every other key's variable is its name in upper case.
_VARIABLES = {
    "fsdp_transformer_layer_cls_to_wrap": "FSDP_TRANSFORMER_CLS_TO_WRAP",
    "fsdp_backward_prefetch_policy": "FSDP_BACKWARD_PREFETCH",
}


def as_applied(section: dict[str, Any], device: str) -> dict[str, Any]:
    """Return the section with the launcher's defaults, and without what cannot apply here."""
    applied = {**_DEFAULTS, **section}
    if not settings.MODEL:
        # It names a class of the user's model. accelerate then finds the tiny model's own.
        applied.pop("fsdp_transformer_layer_cls_to_wrap", None)
    if device == "cpu":
        # These only move weights between the CPU and a GPU.
        applied.update(fsdp_offload_params=False, fsdp_sync_module_states=False)
        if applied["fsdp_version"] == 1:
            applied["fsdp_cpu_ram_efficient_loading"] = False
    return applied


def bundled(version: int, device: str, **options: Any) -> dict[str, Any]:
    """Return the section of the bundled cases, which shard each transformer block by itself."""
    section = {
        "fsdp_version": version,
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "fsdp_cpu_ram_efficient_loading": False,
    }
    return as_applied({**section, **options}, device)


def launch(section: dict[str, Any], device: str) -> None:
    """Set the launcher's variables."""
    allow(section["fsdp_version"], device)
    os.environ["ACCELERATE_USE_FSDP"] = "true"
    for key, value in section.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        os.environ[_VARIABLES.get(key, key.upper())] = text


def launch_with(model: Model, section: dict[str, Any], device: str) -> Model:
    """Set the launcher's variables, and return the model as a script would then have loaded it."""
    from_disk = section["fsdp_cpu_ram_efficient_loading"]
    if from_disk:
        engines.save(model)
    launch(section, device)
    if not from_disk:
        return model
    # Only the first rank reads the weights, and FSDP must hand them to the others.
    return type(model).from_pretrained("saved", torch_dtype=model.dtype).train()


def allow(version: int, device: str) -> None:
    """Let accelerate use this version of FSDP on this device, or skip the case if it cannot."""
    fsdp.api(version, device)
    if version == 2 and not hasattr(accelerate.FullyShardedDataParallelPlugin, "fsdp_version"):
        raise Skip("this accelerate has no FSDP2")
    if device == "cpu":
        fsdp_on_cpu()
        active_adapters.append(fsdp_on_cpu.__name__)


def fsdp_on_cpu() -> None:
    """Make accelerate take the CPU ranks for GPUs when it decides whether to use FSDP."""
    start = accelerate.state.AcceleratorState.__init__

    def start_as_on_gpus(state: Any, *arguments: Any, **options: Any) -> None:
        if options.get("fsdp_plugin") and "fsdp_plugin" not in state._shared_state:
            accelerate.PartialState()._shared_state.update(
                distributed_type=accelerate.DistributedType.MULTI_GPU,
                device=torch.device("cpu"),  # FSDP1 refuses "cpu:0"
            )
        start(state, *arguments, **options)

    accelerate.state.AcceleratorState.__init__ = start_as_on_gpus


def prove(model: Model, section: dict[str, Any]) -> None:
    """Skip the case unless the model is sharded and checkpointed as the section asks."""
    unsharded = str(section["fsdp_sharding_strategy"]) in ("NO_SHARD", "3")
    fsdp.prove(model, section["fsdp_version"], sharded=not unsharded)
    checkpointed = any(hasattr(part, "_checkpoint_wrapped_module") for part in model.modules())
    if section.get("fsdp_activation_checkpointing") and not checkpointed:
        raise Skip("accelerate did not switch activation checkpointing on")
