"""Counts the bytes of the tensors that are alive. Unlike a process's memory, that has no noise."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Iterator
from typing import Any

from .stack import torch


class Counter:
    """Counts the tensors on one kind of device that were made after the counter was."""

    def __init__(self, device: str) -> None:
        self._device = device
        # These are kept alive, so that no new storage gets the address of one.
        self._earlier = _storages(device)

    def __call__(self) -> int:
        storages = _storages(self._device)
        return sum(one.nbytes() for key, one in storages.items() if key not in self._earlier)


@contextlib.contextmanager
def counting(device: str) -> Iterator[Counter]:
    """Give a counter that also sees what autograd saves, which Python otherwise does not hold."""
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
        yield Counter(device)


def _storages(device: str) -> dict[int, Any]:
    time.sleep(0.01)  # for the threads of gloo to let go of the last collective's tensors
    gc.collect()
    storages = {}
    for tensor in (one for one in gc.get_objects() if issubclass(type(one), torch.Tensor)):
        # Some tensors have no storage, and another thread may be freeing one just now.
        with contextlib.suppress(RuntimeError):
            for one in (tensor, tensor.grad if tensor.is_leaf else None):
                local = getattr(one, "_local_tensor", one)  # a DTensor only wraps this rank's shard
                if local is not None and local.device.type == device:
                    storages[local.untyped_storage().data_ptr()] = local.untyped_storage()
    return storages
