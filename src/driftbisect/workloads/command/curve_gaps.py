"""Measures how far one curve of a metric is from another, relative to its size."""

import math
from statistics import fmean, median

# A curve is also compared in this many parts, so that a shift in one does not average out.
PARTS = 4
# Where a loss nears zero, rounding is large beside it. So a part with values below 1 is measured
# against the whole curve's upper quartile, but never against more than this many times its own.
NEAR_ZERO = 10.0


def parts(length: int) -> list[slice]:
    """Divide a run of that many steps."""
    ends = sorted({length * part // PARTS for part in range(PARTS + 1)})
    return list(map(slice, ends, ends[1:]))


def by_step(ours: list[float], theirs: list[float]) -> list[float]:
    """Return each step's gap, with its sign.

    It is relative to the larger of the two values, or to the usual value around that step. So no
    single value, however large, counts for more than its own step.
    """
    sizes = sorted(abs(value) for value in theirs if value) or [1.0]
    upper_quartile = sizes[3 * (len(sizes) - 1) // 4]
    gaps: list[float] = []
    for part in parts(len(theirs)):
        own = median(map(abs, theirs[part])) or upper_quartile
        usual = max(own, min(upper_quartile, 1.0, NEAR_ZERO * own))
        for a, b in zip(ours[part], theirs[part], strict=True):
            size = max(abs(a), abs(b), usual)
            gaps.append(a / size - b / size)
    return gaps


def measure(ours: list[float], theirs: list[float]) -> tuple[float, float, float]:
    """Return three distances, each of which shows something that the others miss.

    The mean of the gaps shows a small shift even with no seed, since noise averages out. The worst
    part shows a change that would average out too. The gap of the means shows a single spike.
    """
    gaps = by_step(ours, theirs)
    worst_part = max(fmean(map(abs, gaps[part])) for part in parts(len(gaps)))
    of_the_means = abs(mean(ours) - mean(theirs)) / (mean(list(map(abs, theirs))) or 1.0)
    return abs(fmean(gaps)), worst_part, of_the_means


def mean(values: list[float]) -> float:
    """Return the mean, with no overflow, and with no rounding error if the values are equal."""
    if len(set(values)) == 1:
        return values[0]
    return math.fsum(value / len(values) for value in values)
