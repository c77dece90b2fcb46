"""Proves at the first step that the ranks shard what the job asks them to.

Without GPUs, libraries tend to fall back on something simpler, and say nothing of it.
"""

from __future__ import annotations

import os
from typing import Any

from .. import events
from ..patching import Function, after_import, wrap_on_import
from .reporting import refuse

# "DeepSpeed" or "FSDP", if the job's settings ask for it.
_expected: set[str] = set()
# DeepSpeed's engines and the modules of FSDP1: those that are ready, and those being built.
_wrappers: list[Any] = []
_starting: list[Any] = []


def expect(method: str) -> None:
    _expected.add(method)


def install() -> None:
    wrap_on_import("deepspeed.runtime.engine", "DeepSpeedEngine.__init__", _keep)
    wrap_on_import(
        "torch.distributed.fsdp.fully_sharded_data_parallel",
        "FullyShardedDataParallel.__init__",
        _keep,
    )
    wrap_on_import("accelerate.accelerator", "Accelerator.prepare", _prepare)
    after_import("torch.optim.optimizer", _watch_steps)


def _keep(usual: Function, wrapper: Any, *arguments: Any, **options: Any) -> None:
    _starting.append(wrapper)
    usual(wrapper, *arguments, **options)
    _wrappers.append(_starting.pop())


def _prepare(usual: Function, accelerator: Any, *arguments: Any, **options: Any) -> Any:
    if accelerator.num_processes != int(os.environ.get("WORLD_SIZE", 1)):
        refuse("this accelerate does not see the other rank on a CPU")
    if os.environ.get("ACCELERATE_USE_FSDP") == "true" or getattr(
        accelerator.state, "fsdp_plugin", None
    ):
        expect("FSDP")
    return usual(accelerator, *arguments, **options)


def _watch_steps(module: Any) -> None:
    seen: list[bool] = []

    def before_step(optimizer: Any, *_: Any) -> None:
        # DeepSpeed steps an optimizer while its engine is still being built.
        if not seen and not _starting:
            seen.append(True)
            _prove(optimizer)

    if hasattr(module, "register_optimizer_step_pre_hook"):
        module.register_optimizer_step_pre_hook(before_step)


def _prove(optimizer: Any) -> None:
    shares = {**_of_deepspeed(), **_of_fsdp1(), **_of_fsdp2(optimizer)}
    for method in _expected:
        if not any(name.startswith(method) for name in shares):
            refuse(f"it asks for {method}, and here the libraries would train without that")
    for method, (held, whole) in shares.items():
        if held >= whole > 0 and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            refuse(f"{method} does not shard the model here")
        if whole and os.environ.get("RANK") == "0":
            events.add("sharded", method, held, whole)


def _of_deepspeed() -> dict[str, tuple[int, int]]:
    """Return how many values this rank's optimizer holds, and how many are trained in all."""
    shares = {}
    for engine in (one for one in _wrappers if hasattr(one, "zero_optimization_stage")):
        stage = int(engine.zero_optimization_stage())
        name = "fp32_partitioned_groups_flat" if stage == 3 else "single_partition_of_fp32_groups"
        parts = getattr(engine.optimizer, name, None)
        trained = (one for one in engine.module.parameters() if one.requires_grad)
        whole = sum(getattr(one, "ds_numel", one.numel()) for one in trained)
        shares["DeepSpeed"] = 0, 0
        if stage and parts:
            shares[f"DeepSpeed ZeRO-{stage}"] = sum(part.numel() for part in parts), whole
    return shares


def _of_fsdp1() -> dict[str, tuple[int, int]]:
    modules = [one for one in _wrappers if hasattr(one, "sharding_strategy")]
    handles = [one._handle for one in modules if getattr(one, "_handle", None)]
    flat = [handle.flat_param for handle in handles if handle.uses_sharded_strategy]
    held = sum(one._sharded_size.numel() for one in flat)
    return (
        {"FSDP1": (held, sum(one._unpadded_unsharded_size.numel() for one in flat))}
        if modules
        else {}
    )


def _of_fsdp2(optimizer: Any) -> dict[str, tuple[int, int]]:
    parameters = (one for group in optimizer.param_groups for one in group["params"])
    spread = [
        one for one in parameters if any(p.is_shard() for p in getattr(one, "placements", ()))
    ]
    held = sum(one._local_tensor.numel() for one in spread)
    return {"FSDP2": (held, sum(one.numel() for one in spread))} if spread else {}
