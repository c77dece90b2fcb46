"""Combines values from all ranks. Every rank must make each of these calls."""

from __future__ import annotations

from typing import TypeVar

from .stack import dist, torch

T = TypeVar("T")


def gathered(value: T) -> list[T]:
    """Return every rank's value, in the order of the ranks."""
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def mean(value: float, device: str) -> float:
    """Return the mean of the ranks' values."""
    total = torch.tensor(value, dtype=torch.float64, device=device)
    dist.all_reduce(total)
    return float(total) / int(dist.get_world_size())
