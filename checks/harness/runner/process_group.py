"""Gives a forked process what a launcher such as torchrun would: a device and a process group."""

from __future__ import annotations

import os
from pathlib import Path

from .. import libraries
from ..stack import dist, torch


def join(rank: int, count: int, device: str, folder: Path) -> None:
    """Set a launcher's variables, and join the process group through a file in the folder."""
    local_rank = _take_gpu(rank, count) if device == "cuda" else rank
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(local_rank),
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE=str(count),
        LOCAL_SIZE=str(count),  # without it, ZeRO-3 asks numactl
        # Libraries insist on an address, but the ranks meet through a file: no port can clash.
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
    )
    # gloo accepts CUDA tensors, but ZeRO-3 then computes wrong weights.
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{folder}/group", rank=rank, world_size=count)


def _take_gpu(rank: int, count: int) -> int:
    """Select this rank's GPU, and return its index."""
    gpus = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    if gpus < count:
        # NCCL refuses two ranks on one GPU unless it takes them to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        libraries.active_adapters.append("shared_gpu")
    torch.cuda.set_device(rank % gpus)
    return rank % gpus
