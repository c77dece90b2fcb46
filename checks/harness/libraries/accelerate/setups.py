"""Starts accelerate with DDP, ZeRO or FSDP, for checks whose claim holds for all of them.

A setup is "ddp", "stage1" to "stage3", "fsdp1" or "fsdp2".
"""

from __future__ import annotations

from typing import Any

from ... import ds_config, engines, training
from ...cases import Skip
from ...failures import refusal_is_a_skip
from ...stack import Model, Tensor, accelerate
from ..torch import fsdp
from . import fsdp as launcher


def stage(setup: str) -> int | None:
    """Return the ZeRO stage, or None if the setup does not use DeepSpeed."""
    return int(setup[-1]) if setup.startswith("stage") else None


def needs(setup: str) -> tuple[str, ...]:
    packages = ("torch", "transformers", "accelerate")
    return packages if stage(setup) is None else (*packages, "deepspeed")


def deepspeed_config(setup: str, plan: training.Plan) -> ds_config.Config | None:
    """Return the setup's DeepSpeed config, with which a model can also be saved whole."""
    number = stage(setup)
    if number is None:
        return None
    gather = {"zero_optimization": {"stage3_gather_16bit_weights_on_model_save": True}}
    return ds_config.merged(ds_config.for_stage(number, plan), gather)


def launch(setup: str, device: str, **fsdp_options: Any) -> None:
    """Do what `accelerate launch` does before a script starts."""
    if setup in fsdp.VERSIONS:
        launcher.launch(launcher.bundled(fsdp.VERSIONS[setup], device, **fsdp_options), device)


def accelerator(setup: str, plan: training.Plan, **options: Any) -> Any:
    """Return an Accelerator for a plan in fp32."""
    with refusal_is_a_skip():
        if config := deepspeed_config(setup, plan):
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
            options["deepspeed_plugin"] = plugin
        return accelerate.Accelerator(gradient_accumulation_steps=plan.accum, **options)


def weights(setup: str, plan: training.Plan, prepared: Model) -> dict[str, Tensor]:
    """Return the whole trainable weights, or skip the case if the setup is not in use.

    Every rank must make this call.
    """
    number = stage(setup)
    if number is not None:
        engines.prove(prepared, plan, number)
        return engines.master_weights(prepared, prepared.basic_optimizer, plan)
    if setup in fsdp.VERSIONS:
        fsdp.prove(prepared, fsdp.VERSIONS[setup])
        return fsdp.whole_weights(prepared)
    if type(prepared).__name__ == "DistributedDataParallel":
        return training.trainable(prepared.module)
    if plan.ranks > 1:
        raise Skip(f"DDP was not used: the model is a {type(prepared).__name__}")
    return training.trainable(prepared)
