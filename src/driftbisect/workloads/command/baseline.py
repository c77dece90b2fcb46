"""Judges a run's metrics by repeated runs of a good stack, and by how much those runs differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from driftbisect.model.judgement import Distance
from driftbisect.model.result import METRIC_NOT_FINITE, METRIC_OFF, Result

# A command that repeats itself exactly in the fewer runs is seeded. Any other gets the more.
FEWEST_RUNS, MOST_RUNS = 3, 6
# With six runs, Student's t puts a healthy run beyond this many spreads once in 500 times.
SPREADS = 6.0
# Releases round differently, so even a seeded command may move this much.
TOLERANCE = 0.01
# A curve is also compared in this many parts, so that a shift in one does not average out.
PARTS = 4

# A metric's values by step. Where the log gave no steps, they are numbered from 1.
Curve = dict[int, float]
# One run's curves, by metric.
Run = dict[str, Curve]


def run_of(result: Result) -> Run:
    curves = {name: result.metrics.curve(name) for name in result.metrics.series}
    return {
        name: {step: value for step, value in curve.items() if value is not None}
        for name, curve in curves.items()
    }


@dataclass(frozen=True)
class MetricBaseline:
    # The name of the stack that the runs were made on.
    name: str
    runs: list[Run]
    tolerance: float = TOLERANCE

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its metrics, if it has finite ones."""
        if not _is_measured(result):
            return result
        distances = [
            self._compare(metric, curve, self._curves(metric), self.name)
            for metric, curve in run_of(result).items()
        ]
        faults = [distance.message for distance in distances if distance.ratio > 1]
        worst, judged = max(distances, key=lambda distance: distance.ratio), result.model_copy()
        judged.outcome, judged.signature = ("mismatch", METRIC_OFF) if faults else ("pass", "")
        judged.error, judged.limit, judged.message = worst.size, worst.limit, "; ".join(faults)
        return judged

    def distance(self, old: Result, new: Result) -> Distance | None:
        """Compare two runs directly, allowing for the baseline's noise."""
        if not (_is_measured(old) and _is_measured(new)):
            return None
        before = run_of(old)
        distances = [
            self._compare(metric, curve, [before[metric]], "the older stack")
            for metric, curve in run_of(new).items()
        ]
        return max(distances, key=lambda distance: distance.ratio)

    def limits(self) -> dict[str, float]:
        """Return for each metric the least shift of the whole curve that would show."""
        return {
            metric: min(self._limit(metric, measure) for measure in _MEASURES)
            for metric in self.runs[0]
        }

    def _compare(self, metric: str, curve: Curve, others: list[Curve], where: str) -> Distance:
        """Return the curve's distance from the mean of the others, on the steps that all have."""
        steps = _shared_steps([curve, *others])
        if not steps:
            message = f"{metric} is logged at other steps than on {where}"
            return Distance(size=None, limit=self.tolerance, message=message)

        sizes = [(measure(curve, others), self._limit(metric, measure)) for measure in _MEASURES]
        size, limit = max(sizes, key=lambda pair: pair[0] / pair[1])
        if size <= limit and self._ends_alike(metric) and _ends_apart(curve, others[0]):
            message = f"{metric} ends at step {max(curve)}, and at {max(others[0])} on {where}"
            return Distance(size=None, limit=limit, message=message)

        ours, theirs = _aligned(curve, others)
        usual = _size(theirs)
        gaps = [abs(a - b) / max(abs(b), usual) for a, b in zip(ours, theirs, strict=True)]
        first = next((s for s, gap in zip(steps, gaps, strict=True) if gap > limit), steps[0])
        since = f" from step {first}" if len(steps) > 1 else ""
        means = f"averages {fmean(ours):.4g}, against {fmean(theirs):.4g} on {where}"
        return Distance(size=size, limit=limit, message=f"{metric} is off{since}: it {means}")

    def _ends_alike(self, metric: str) -> bool:
        """Return whether the baseline's runs all end at the same step."""
        return len({max(curve) for curve in self._curves(metric)}) == 1

    def _limit(self, metric: str, measure: Callable[[Curve, list[Curve]], float]) -> float:
        """Return how far a healthy run may stray, by how far each run is from the others."""
        curves = self._curves(metric)
        apart = [measure(curve, curves[:n] + curves[n + 1 :]) for n, curve in enumerate(curves)]
        return max(SPREADS * math.hypot(*apart) / math.sqrt(len(apart)), self.tolerance)

    def _curves(self, metric: str) -> list[Curve]:
        return [run[metric] for run in self.runs]


def _is_measured(result: Result) -> bool:
    return bool(result.metrics.series) and result.signature != METRIC_NOT_FINITE


def _ends_apart(one: Curve, other: Curve) -> bool:
    """Return whether one run stopped earlier, by more than the way that it logs can explain."""
    intervals = [b - a for curve in (one, other) for a, b in pairwise(curve)]
    return abs(max(one) - max(other)) >= max(intervals, default=1)


def _mean_gap(curve: Curve, others: list[Curve]) -> float:
    """Compare the means. Noise averages out of them, so a small shift shows even with no seed."""
    ours, theirs = _aligned(curve, others)
    return abs(fmean(ours) - fmean(theirs)) / _size(theirs)


def _worst_part_gap(curve: Curve, others: list[Curve]) -> float:
    """Compare step by step, in the part of the run where the gaps are largest.

    A part's gap is relative to its own values, so that scaling a curve by 1% gives 1%. Where those
    are smaller than the whole curve's, as when a loss nears zero, it is relative to the whole.
    """
    ours, theirs = _aligned(curve, others)
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    width = math.ceil(len(gaps) / PARTS)
    parts = [slice(start, start + width) for start in range(0, len(gaps), width)]
    sizes = [max(fmean(map(abs, theirs[part])), _size(theirs)) for part in parts]
    return max(fmean(gaps[part]) / size for part, size in zip(parts, sizes, strict=True))


_MEASURES = (_mean_gap, _worst_part_gap)


def _shared_steps(curves: Sequence[Curve]) -> list[int]:
    return sorted(set(curves[0]).intersection(*curves))


def _aligned(curve: Curve, others: list[Curve]) -> tuple[list[float], list[float]]:
    """Return the curve's values and the mean of the others', on the steps that all have."""
    steps = _shared_steps([curve, *others])
    means = [_mean([other[step] for other in others]) for step in steps]
    return [curve[step] for step in steps], means


def _mean(values: list[float]) -> float:
    """Return the mean, with no rounding error if the values are equal."""
    return values[0] if len(set(values)) == 1 else fmean(values)


def _size(values: Sequence[float]) -> float:
    """Return the mean magnitude of the values, or 1 if all are zero."""
    return fmean(map(abs, values)) or 1.0
