"""Measures how far the weights of a step's losses are from the usual ways to average them.

No rule says which of those is right. But each gives the step's losses a weight of 1 in all.
"""

import functools
import math
from dataclasses import dataclass

from driftbisect.workloads.command.tracing import gaps
from driftbisect.workloads.command.tracing.job_trace import JobTrace
from driftbisect.workloads.command.tracing.rules import gradient
from driftbisect.workloads.command.tracing.rules.training import DoesNotApply, Training


@dataclass(frozen=True)
class LossScale:
    # What each backward pass on each rank counts in the optimizer's gradient, before clipping.
    weights: list[float]
    # The nearest convention, and the logarithm of the factor by which the furthest weight is off.
    convention: str
    distance: float


@functools.lru_cache(maxsize=8)
def by_step(trace: JobTrace) -> dict[int, LossScale]:
    """Return the scale of each traced step for which it is known."""
    in_fp16 = any(record.dtype == "float16" for _, record in trace.of_kind("output", "gradient"))
    scales: dict[int, LossScale] = {}
    for training in Training.all_of(trace)[:1]:
        try:
            fits = gradient.fits(training)
        except DoesNotApply:
            continue
        for fit in fits:
            # Otherwise the scale hides behind clipping, and the ranks are taken to be averaged.
            is_measured = fit.holds and not fit.is_clipped
            if is_measured or not in_fp16:
                scale = _of(fit, fit.scale if is_measured else 1 / len(fit.passes))
                scales |= {fit.step: scale} if scale else {}
    return scales


def same_weights(one: LossScale, other: LossScale) -> bool:
    """A measured scale is only as exact as the gradients, but it is the same for every pass."""
    if len(one.weights) != len(other.weights):
        return False
    ratios = [a / b for a, b in zip(one.weights, other.weights, strict=True)]
    is_even = max(ratios) / min(ratios) - 1 < gaps.FLOOR
    return is_even and abs(ratios[0] - 1) < gradient.LIMIT


def _of(fit: gradient.Fit, scale: float) -> LossScale | None:
    records = [[one.loss_weight for one in own] for own in fit.passes]
    if not all(own and all(own) for own in records):
        return None
    weights = [scale * sum(record.sketch) for own in records for record in own if record]
    terms = [[record.facts["terms"] for record in own if record] for own in records]
    if not all(0 < value < math.inf for value in [*weights, *(n for own in terms for n in own)]):
        return None
    ranks, all_terms = len(terms), sum(map(sum, terms))
    conventions = {
        "the mean over tokens": [n / all_terms for own in terms for n in own],
        "the mean over micro-batches": [1 / len(weights)] * len(weights),
        "the mean over each rank's tokens": [n / sum(own) / ranks for own in terms for n in own],
    }
    distances = {
        name: max(abs(math.log(a / b)) for a, b in zip(weights, expected, strict=True))
        for name, expected in conventions.items()
    }
    nearest = min(distances, key=lambda name: round(distances[name], 4))
    return LossScale(weights, nearest, distances[nearest])
