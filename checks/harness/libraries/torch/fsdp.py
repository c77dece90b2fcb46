"""Shards a model with FSDP1 or FSDP2, reads its whole weights, and checks that it is sharded."""

from __future__ import annotations

import importlib
import re
from typing import Any

from ... import models
from ...cases import Skip
from ...stack import Model, Tensor, dist, torch

VERSIONS = {"fsdp1": 1, "fsdp2": 2}
# FSDP1 and activation checkpointing put these into the names of the parameters that they wrap.
_WRAPPERS = re.compile(r"_(fsdp|checkpoint)_wrapped_module\.")


def api(version: int, device: str) -> Any:
    """Return torch.distributed.fsdp, or skip the case if this version of FSDP cannot run here."""
    module = importlib.import_module("torch.distributed.fsdp")
    if dist.get_world_size() == 1:
        raise Skip("one rank has nothing to shard")
    if version == 2 and not hasattr(module, "fully_shard"):
        raise Skip("this torch has no public FSDP2")
    if version == 2 and device == "cpu" and not hasattr(torch.cpu.Stream, "record_event"):
        raise Skip("this torch's FSDP2 needs a GPU")
    return module


def mesh(device: str, replicas: int = 1) -> Any:
    """Return a mesh over all ranks, on which there are this many copies of the sharded model."""
    make = importlib.import_module("torch.distributed.device_mesh").init_device_mesh
    count = dist.get_world_size()
    if replicas == 1:
        return make(device, (count,))
    if count % replicas:
        raise Skip(f"{count} ranks cannot hold {replicas} replicas")
    return make(device, (replicas, count // replicas), mesh_dim_names=("replicate", "shard"))


def blocks(model: Model) -> list[Model]:
    """Return the model's transformer blocks."""
    names = model._no_split_modules or ()
    return [module for module in model.modules() if type(module).__name__ in names]


def with_fsdp1(model: Model, units: list[Model], dtype: str, device: str, **options: Any) -> Model:
    """Shard each of the units by itself, and the rest of the model as one more."""
    fsdp = api(1, device)
    if dtype != "fp32":
        options["mixed_precision"] = fsdp.MixedPrecision(param_dtype=models.torch_dtype(dtype))
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=lambda module, recurse, **_: recurse or module in units,
        device_id=torch.cuda.current_device() if device == "cuda" else torch.device("cpu"),
        **{"use_orig_params": True, **options},
    )


def with_fsdp2(model: Model, units: list[Model], dtype: str, device: str, **options: Any) -> Model:
    """Shard each of the units by itself, and the rest of the model as one more."""
    fsdp = api(2, device)
    if dtype != "fp32":
        options["mp_policy"] = fsdp.MixedPrecisionPolicy(param_dtype=models.torch_dtype(dtype))
    if "mesh" not in options:
        options["mesh"] = mesh(device)
    for module in [*units, model]:
        fsdp.fully_shard(module, **options)
    return model


def version_of(model: Model) -> int | None:
    """Return the version of FSDP that manages the model, or None if neither does."""
    kinds = {kind.__name__ for kind in type(model).__mro__}
    if "FullyShardedDataParallel" in kinds:
        return 1
    return 2 if "FSDPModule" in kinds else None


def prove(model: Model, version: int, sharded: bool = True) -> None:
    """Skip the case unless this version of FSDP is in use and this rank holds only a shard.

    On the CPU, accelerate and Trainer silently run DDP instead, and that must not count as a pass.
    """
    if version_of(model) != version:
        raise Skip(f"FSDP{version} was not used: the model is a {type(model).__name__}")
    held = sum(_local(tensor).numel() for tensor in model.parameters() if tensor.requires_grad)
    if sharded and held >= sum(tensor.numel() for tensor in whole_weights(model).values()):
        raise Skip(f"FSDP{version} did not shard the parameters")


def whole_weights(model: Model) -> dict[str, Tensor]:
    """Return the trainable weights, gathered from their shards. Every rank must make this call."""
    if version_of(model) == 1:
        with type(model).summon_full_params(model, writeback=False):
            return _copies(model)
    return _copies(model)


def _copies(model: Model) -> dict[str, Tensor]:
    return {
        _WRAPPERS.sub("", name): whole(tensor.detach()).clone()
        for name, tensor in model.named_parameters()
        if tensor.requires_grad
    }


def whole(tensor: Tensor) -> Tensor:
    """Return the whole of a DTensor, or a plain tensor as it is. Every rank must make this call."""
    if not hasattr(tensor, "full_tensor"):
        return tensor
    # An offloaded shard must first go to the device on which the ranks communicate.
    return tensor.to(tensor.device_mesh.device_type).full_tensor()


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
