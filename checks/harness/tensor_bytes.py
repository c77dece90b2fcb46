"""Counts the bytes of the tensors that are alive. Unlike a process's memory, that has no noise."""

from __future__ import annotations

import contextlib
import gc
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
    gc.collect()
    tensors = [one for one in gc.get_objects() if issubclass(type(one), torch.Tensor)]
    tensors += [one.grad for one in tensors if one.is_leaf and one.grad is not None]
    # A DTensor only wraps this rank's shard.
    local = (getattr(tensor, "_local_tensor", tensor) for tensor in tensors)
    plain = (one for one in local if one.device.type == device and one.layout == torch.strided)
    storages = (one.untyped_storage() for one in plain if not hasattr(one, "__tensor_flatten__"))
    return {storage.data_ptr(): storage for storage in storages}
