"""Gives a forked process what a launcher such as torchrun would: a device and a process group."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path
from typing import Any

from .. import libraries, settings
from ..stack import dist, torch

# gloo can deadlock when a group is freed, so the groups of earlier cases are kept.
_held: list[Any] = []


def ranks_per_node(count: int) -> int:
    """Return how many of a case's ranks each node gets. Nodes get equally many, or none."""
    return count // math.gcd(count, settings.NODES)


def gpus_are_exclusive() -> bool:
    """Return whether a GPU takes only one process at a time."""
    return "DRIFTBISECT_EXCLUSIVE_GPUS" in os.environ


def join(rank: int, count: int, device: str, folder: Path) -> None:
    """Set a launcher's variables, and join the process group through a file in the folder."""
    local_count = ranks_per_node(count)
    local_rank = _take_gpu(rank, local_count) if device == "cuda" else rank % local_count
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(local_rank),
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE=str(local_count),
        LOCAL_SIZE=str(local_count),  # without it, ZeRO-3 asks numactl
        # Libraries insist on an address, but the ranks meet through a file: no port can clash.
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",
    )
    if settings.NODES == 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    # gloo accepts CUDA tensors, but ZeRO-3 then computes wrong weights.
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{folder}/group", rank=rank, world_size=count)


def hold_groups() -> None:
    """Keep this process's gloo groups from being freed."""
    if _has_joined() and dist.get_backend() == "gloo":
        _held.extend(dist.distributed_c10d._world.pg_map)


def leave() -> None:
    """Leave every process group, so that the process can join others."""
    if _has_joined():
        dist.destroy_process_group()


def _has_joined() -> bool:
    return "torch.distributed" in sys.modules and dist.is_initialized()


def _take_gpu(rank: int, local_count: int) -> int:
    """Select this rank's GPU, and return its index."""
    gpus = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    if gpus < local_count:
        # NCCL refuses two ranks on one GPU unless it takes them to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        libraries.active_adapters.append("shared_gpu")
    index = rank % local_count % gpus
    torch.cuda.set_device(index)
    return index
