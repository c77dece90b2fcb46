"""Measures how far apart two traces of one case are, and how much of that rounding explains."""

import math
from collections.abc import Iterator
from typing import Any

import numpy

from driftbisect.cache.traces import Quantity, Trace
from driftbisect.model.judgement import Distance
from driftbisect.util.text import some

# A tensor that is almost zero is measured against at least this share of the whole quantity.
TENSOR_SHARE = 0.05
# A message names at most this many quantities besides the first.
MOST_NAMES = 2

# A numpy array of values, with a row for each step.
Steps = Any


def distance(old: Trace, new: Trace) -> Distance | None:
    """Return the distance of the quantity that is furthest past its limit, or nearest to it.

    Its message names the other quantities that moved too.

    Return None if the traces cannot be compared: they started from different weights, as happens
    where a release renames parameters, or they have no quantity in common.
    """
    if old.inputs != new.inputs:
        return None
    distances = [
        (before.name, found)
        for before, old_steps in old.quantities
        for after, new_steps in new.quantities
        if (before.name, before.rank) == (after.name, after.rank)
        for found in _distances(before, old_steps, after, new_steps)
    ]
    if not distances:
        return None
    furthest = max((found for _, found in distances), key=lambda found: found.ratio)
    moved = [(name, found) for name, found in distances if found.ratio > 1]
    names = list(dict.fromkeys(name for name, _ in moved))
    if len(names) < 2:
        return furthest
    # The furthest is often a mere consequence, so name the case's main quantity first.
    message = f"{moved[0][1].message}, along with {some(names[1:], MOST_NAMES)}"
    return furthest.model_copy(update={"message": message})


def _distances(
    before: Quantity, old_steps: Steps, after: Quantity, new_steps: Steps
) -> Iterator[Distance]:
    """Yield the distance of the whole quantity or, if rounding explains that, of each tensor."""
    name = before.name + (f" on rank {before.rank}" if before.rank else "")
    # Each run may be off by its own rounding, and in opposite directions.
    limit, tensor_limit = before.limit + after.limit, before.tensor_limit + after.tensor_limit
    pairs = _paired(_tensors(before, old_steps), _tensors(after, new_steps))
    if pairs is None:
        yield Distance(size=None, limit=limit, message=f"{name} changed in shape or length")
        return

    scale = numpy.maximum(_norms(old_steps), _norms(new_steps))
    gaps = {tensor: _gaps(old, new) for tensor, (old, new) in pairs.items()}
    whole = _at_worst_step(name, sum(gap**2 for gap in gaps.values()) ** 0.5, scale, limit)
    yield whole
    if whole.ratio > 1:
        return
    for tensor, (old, new) in pairs.items():
        own_scale = numpy.maximum(numpy.maximum(_norms(old), _norms(new)), TENSOR_SHARE * scale)
        yield _at_worst_step(f"{tensor} in {name}", gaps[tensor], own_scale, tensor_limit)


def _tensors(quantity: Quantity, steps: Steps) -> dict[str, Steps]:
    tensors, start = {}, 0
    for name, size in quantity.tensors:
        tensors[name] = steps[:, start : start + size]
        start += size
    return tensors


def _paired(old: dict[str, Steps], new: dict[str, Steps]) -> dict[str, tuple[Steps, Steps]] | None:
    """Pair the tensors by name, and a renamed one with the nearest of its shape.

    Return None if some tensor has no partner.
    """
    renamed = {name: steps for name, steps in new.items() if name not in old}
    pairs = {}
    for name, steps in old.items():
        candidates = {name: new[name]} if name in new else renamed
        fitting = [other for other in candidates if candidates[other].shape == steps.shape]
        if not fitting:
            return None
        nearest = min(fitting, key=lambda other: _gaps(steps, candidates[other]).sum())
        pairs[name] = steps, candidates.pop(nearest)
    return None if renamed or not pairs else pairs


def _at_worst_step(name: str, gaps: Any, scales: Any, limit: float) -> Distance:
    sizes = [float(gap / (scale or 1.0)) for gap, scale in zip(gaps, scales, strict=True)]
    first = next((step for step, size in enumerate(sizes, start=1) if size > limit), 1)
    since = f" from step {first}" if len(sizes) > 1 else ""
    size = max(sizes, default=0.0)
    if math.isinf(size):
        return Distance(size=None, limit=limit, message=f"{name} is finite in only one run{since}")
    return Distance(size=size, limit=limit, message=f"{name} moved{since}")


def _gaps(old: Steps, new: Steps) -> Any:
    """Return each step's distance. It is infinite if a value is finite in only one of the runs."""
    gaps = _norms(_finite(old) - _finite(new))
    gaps[(numpy.isfinite(old) != numpy.isfinite(new)).any(axis=1)] = math.inf
    return gaps


def _norms(steps: Steps) -> Any:
    return (_finite(steps) ** 2).sum(axis=1) ** 0.5


def _finite(steps: Steps) -> Steps:
    return numpy.nan_to_num(steps, nan=0.0, posinf=0.0, neginf=0.0)
