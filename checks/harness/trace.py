"""What one run computed, as plain arrays that can leave its process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .stack import np

Arrays = dict[str, Any]
# Of a larger tensor, its start and an even sample are kept: a real model would fill the memory.
LARGEST = 1 << 18


class Trace:
    """Named quantities, step by step. The first one recorded is the case's main result."""

    def __init__(self) -> None:
        self.steps: dict[str, list[Arrays]] = {}
        self.origins: dict[str, Arrays] = {}
        # Added to the message, if the case does not pass.
        self.remark = ""

    def record(self, quantity: str, value: Any) -> None:
        """Add a step. The value is a number, a tensor, or tensors by name."""
        self.steps.setdefault(quantity, []).append(_arrays(quantity, value))

    def origin(self, quantity: str, value: Any) -> None:
        """Judge the quantity by how far it moved from this value, in place of zero."""
        self.origins[quantity] = _arrays(quantity, value)


def of(**quantities: Any) -> Trace:
    """A trace with one step."""
    trace = Trace()
    for quantity, value in quantities.items():
        trace.record(quantity, value)
    return trace


def _arrays(quantity: str, value: Any) -> Arrays:
    named = value if isinstance(value, Mapping) else {quantity: value}
    return {name: _array(item) for name, item in named.items()}


def _array(value: Any) -> Any:
    if hasattr(value, "detach"):
        if value.numel() > LARGEST:
            flat, half = value.detach().flatten(), LARGEST // 2
            return np.concatenate(
                [_array(flat[:half]), _array(flat[:: len(flat) // half | 1][:LARGEST])]
            )
        value = value.detach().cpu().double().numpy()
    return np.array(value, dtype=np.float64)
