"""Chooses what to keep of a case's run, so that it can be compared with another stack's.

Only quantities that the case's claim determines are kept, each with what rounding explains in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ..stack import np
from ..trace import Arrays, Trace
from . import tensors

# The most values that are kept of one tensor in one step, and about the most for a whole case.
MOST_OF_A_TENSOR = 2048
MOST_OF_A_CASE = 400_000


@dataclass(frozen=True)
class Quantity:
    """One quantity of one rank. Each step holds flat samples of its tensors, minus the origin."""

    name: str
    rank: int
    limit: float
    tensor_limit: float
    steps: list[Arrays]


def of_tensors(
    reference: Trace, control: Trace, subjects: Sequence[Trace], floor: float
) -> list[Quantity]:
    """Return each quantity that the reference has, for the first and the last rank."""
    ranks = sorted({0, len(subjects) - 1})
    most = _sample_size(reference, len(ranks))
    kept = []
    for name, wanted in reference.steps.items():
        plain, origin = control.steps[name], reference.origins.get(name, {})
        if not all(map(tensors.finite, wanted + plain)):
            continue
        # Rounding is uneven, so a sample can hold more of it than the whole does.
        whole = tensors.limits(wanted, plain, origin, floor)
        moved = _movements(wanted, origin, most)
        sampled = tensors.limits(moved, _movements(plain, origin, most), {}, floor)
        limit, tensor_limit = map(max, zip(whole, sampled))
        is_zero = not any(array.any() for step in moved for array in step.values())
        if is_zero and reference not in subjects:  # a saved case stands in for its own reference
            # What should be 0 holds only rounding, and two of those are far apart for their size.
            origin = {tensor: np.array(origin.get(tensor, 0.0) - 1) for tensor in wanted[0]}
        for rank in ranks:
            if steps := _movements(subjects[rank].steps.get(name, []), origin, most):
                kept += _even(Quantity(name, rank, limit, tensor_limit, steps))
    return kept


def of_saved_case(subject: Trace, nudged: Trace, floor: float) -> list[Quantity]:
    """Return every quantity of a case that has no reference.

    `nudged` is the same run after a change as small as rounding, and so sets the limits.
    """
    kept = {quantity.name: quantity for quantity in of_tensors(subject, nudged, [subject], floor)}
    most = _sample_size(subject, 1)
    # A quantity that is not finite gives no measure of rounding, but is evidence all the same.
    return [
        kept.get(name) or Quantity(name, 0, floor, floor, _movements(steps, {}, most))
        for name, steps in subject.steps.items()
    ]


def of_curve(subject: Trace, baselines: Sequence[Trace]) -> list[Quantity]:
    """Return the loss curve as one tensor. The baselines' seeds set its limit."""
    loss, same_seed, *others = (
        {"loss": np.array([step["loss"] for step in run.steps.get("loss", [])])}
        for run in [subject, *baselines]
    )
    if not all(map(tensors.finite, [same_seed, *others])):
        return []
    limit, _ = tensors.limits([same_seed] * len(others), others, {}, tensors.FLOORS["fp32"])
    return [Quantity("loss", 0, limit, limit, _movements([loss], {}, MOST_OF_A_CASE))]


def _sample_size(reference: Trace, ranks: int) -> int:
    """Return how many values to keep of each tensor. Only a case of many tensors keeps fewer."""
    steps = [step for quantity in reference.steps.values() for step in quantity]
    sizes = [array.size for step in steps for array in step.values()]
    most = MOST_OF_A_TENSOR
    while most > 1 and ranks * sum(min(size, most) for size in sizes) > MOST_OF_A_CASE:
        most //= 2
    return most


def _movements(steps: list[Arrays], origin: Arrays, most: int) -> list[Arrays]:
    return [
        {name: _movement(step[name], origin.get(name), most) for name in sorted(step, key=str)}
        for step in steps
    ]


def _movement(array: Any, origin: Any, most: int) -> Any:
    # A subject that fails may have other shapes than the reference, from which the origin comes.
    if origin is not None and origin.shape in ((), array.shape):
        array = array - origin
    flat = np.ravel(array)
    return flat if flat.size <= most else flat[_shuffled(flat.size)[:most]]


@lru_cache(maxsize=64)
def _shuffled(size: int) -> Any:
    """Return the places to sample. Even steps could keep to one column of a matrix."""
    return np.random.RandomState(size).permutation(size)


def _even(quantity: Quantity) -> list[Quantity]:
    """Split a quantity into its steps, if they do not all have the same tensors."""
    layouts = [{name: array.size for name, array in step.items()} for step in quantity.steps]
    if all(layout == layouts[0] for layout in layouts):
        return [quantity]
    return [
        replace(quantity, name=f"{quantity.name}, step {number}", steps=[step])
        for number, step in enumerate(quantity.steps, start=1)
    ]
