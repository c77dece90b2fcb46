"""Makes a process a world of one rank, to compare with or to restart a job on fewer ranks."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ...stack import dist

_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE")


@contextlib.contextmanager
def each_rank_alone() -> Iterator[None]:
    """Within this context, each rank is a world of its own. A case can enter it only once.

    No engine or process group stays usable across either end.
    """
    rank, size = dist.get_rank(), dist.get_world_size()
    local_sizes = {name: os.environ[name] for name in _LOCAL_SIZES}
    _regroup(0, 1, f"group_of_rank{rank}")
    yield
    _regroup(rank, size, "group_of_all")
    os.environ.update(local_sizes)


def join_alone(device: str) -> bool:
    """Make the process of the plain runs a world of one rank. Return False if it already is."""
    if dist.is_initialized():
        return False
    os.environ.update(LOCAL_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    _join("nccl" if device == "cuda" else "gloo", 0, 1, "group_of_plain_runs")
    return True


def _regroup(rank: int, size: int, name: str) -> None:
    backend = dist.get_backend()
    dist.barrier()
    dist.destroy_process_group()
    _join(backend, rank, size, name)
    if cached := sys.modules.get("deepspeed.utils.groups"):
        importlib.reload(cached)  # it holds the old groups in its globals


def _join(backend: str, rank: int, size: int, name: str) -> None:
    os.environ.update(dict.fromkeys(["WORLD_SIZE", *_LOCAL_SIZES], str(size)))
    os.environ["RANK"] = str(rank)
    dist.init_process_group(backend, f"file://{Path(name).resolve()}", rank=rank, world_size=size)
