"""Finds what a rank holds of a parameter that is sharded, or that has a master copy.

No other rank is asked. Over the ranks in order, the parts make up the whole parameter.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Tensor = Any


def local_part(torch: Any, tensor: Tensor) -> Tensor:
    """Return the values that this rank holds. Raise a ValueError if they cannot be read."""
    local = tensor
    if hasattr(tensor, "to_local"):  # a DTensor, as under FSDP2
        local = tensor.detach().to_local()
    elif (shard := getattr(tensor, "ds_tensor", None)) is not None:  # a parameter under ZeRO-3
        # The last shards end in padding, which may hold anything.
        before = shard.numel() * torch.distributed.get_rank(tensor.ds_process_group)
        local = shard.detach().reshape(-1)[: max(0, tensor.ds_numel - before)]
    if local.is_meta or local.is_sparse or not _has_storage(local):
        raise ValueError("it has no values")
    return local


def _has_storage(tensor: Tensor) -> bool:
    """FSDP frees the memory of a gathered parameter, and leaves its shape as it was."""
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    return not tensor.numel() or storage.size() > 0


def master_copy(torch: Any, parameter: Tensor, engine: Any) -> tuple[Tensor, Tensor] | None:
    """Return DeepSpeed's master copy of this rank's part of the parameter, and that part."""
    if fragment := getattr(parameter, "_hp_mapping", None):  # ZeRO-1 and 2, and bf16 without ZeRO
        return fragment.hp_fragment, fragment.lp_fragment
    if (zero3 := getattr(parameter, "_z3_optimizer", None)) and parameter.requires_grad:
        group, start, _ = zero3.grad_position[zero3.get_param_id(parameter)]
        part = local_part(torch, parameter)
        return zero3.fp32_partitioned_groups_flat[group].detach()[start : start + len(part)], part
    copies = _fp16_master_copies(getattr(engine, "optimizer", None))
    return next(((master, parameter) for own, master in copies if own is parameter), None)


def _fp16_master_copies(optimizer: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Without ZeRO, fp16 has a copy of each parameter, or a flat one of each group."""
    groups = getattr(optimizer, "fp16_groups", ())
    for group, copies in zip(groups, getattr(optimizer, "fp32_groups", ())):  # noqa: B905
        yield from zip(group, copies)  # noqa: B905
    for group, flat in zip(groups, getattr(optimizer, "fp32_groups_flat", ())):  # noqa: B905
        yield from zip(group, flat.detach().split([one.numel() for one in group]))  # noqa: B905


def place_in(flat: Tensor, view: Tensor) -> slice | None:
    """Return where the view lies in a flat tensor, if it does."""
    start = (view.data_ptr() - flat.data_ptr()) // flat.element_size()
    is_inside = view.device == flat.device and 0 <= start <= flat.numel() - view.numel()
    return slice(start, start + view.numel()) if is_inside and view.numel() else None
