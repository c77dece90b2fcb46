"""Records what one run computed, as numpy arrays that can be sent to another process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .stack import np

Arrays = dict[str, Any]
# A tensor with more elements is cut down to its start and an evenly spaced sample of the whole.
# Otherwise the traces of a real model would fill the memory.
LARGEST = 1 << 18


class Trace:
    """Named quantities, step by step.

    The first quantity that the reference records is the main one, which every subject must have.
    """

    def __init__(self) -> None:
        self.steps: dict[str, list[Arrays]] = {}
        # The starting values from which quantities are measured, where they are not zero.
        self.origins: dict[str, Arrays] = {}
        # Added to the message, if the case does not pass.
        self.remark = ""
        # Why the reference does not apply, if it does not. The case is then a skip, but what it
        # recorded is still compared with another stack's.
        self.skip = ""
        # A digest of the weights or files that the run started from. The runner sets it.
        self.inputs = ""

    def record(self, quantity: str, value: Any) -> None:
        """Add a step. The value is a number, a tensor, or a mapping from names to tensors."""
        self.steps.setdefault(quantity, []).append(_arrays(quantity, value))

    def origin(self, quantity: str, value: Any) -> None:
        """Set a starting value. Errors are then relative to how far the quantity moved from it."""
        self.origins[quantity] = _arrays(quantity, value)


def of(**quantities: Any) -> Trace:
    """Return a trace with one step of each quantity."""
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
            flat = value.detach().flatten()
            half = LARGEST // 2
            stride = (len(flat) // half) | 1  # odd, so that it does not keep to a few columns
            return np.concatenate([_array(flat[:half]), _array(flat[::stride][:LARGEST])])
        value = value.detach().cpu().double().numpy()
    return np.array(value, dtype=np.float64)
