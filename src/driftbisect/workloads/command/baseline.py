"""Judges a run's metrics by some runs of a good stack, and by how much those differ themselves."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from driftbisect.model.report import METRIC_NOT_FINITE, METRIC_OFF, Result, Series

# A job that repeats itself exactly this often is seeded. Any other gets more runs.
FEWEST_RUNS, MOST_RUNS = 3, 6
# With six runs, Student's t puts a healthy run beyond this many spreads once in 500 times.
SPREADS = 6.0
# Releases round differently, so even a seeded job may move this much.
TOLERANCE = 0.01
PARTS = 4
Values = Sequence[float]


@dataclass(frozen=True)
class Baseline:
    name: str
    runs: list[Series]
    tolerance: float = TOLERANCE

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its metrics, if it has finite ones."""
        if not result.series or result.signature == METRIC_NOT_FINITE:
            return result
        verdicts = [self._verdict(name, _finite(values)) for name, values in result.series.items()]
        faults = [fault for *_, fault in verdicts if fault]
        judged = result.model_copy()
        judged.error, judged.limit, _ = max(verdicts, key=lambda verdict: verdict[0] / verdict[1])
        judged.outcome, judged.signature = ("mismatch", METRIC_OFF) if faults else ("pass", "")
        judged.message = "; ".join(faults)
        return judged

    def limits(self) -> dict[str, float]:
        """For each metric, the least shift of the whole series that would show."""
        return {
            name: min(self._limit(name, distance) for distance in _DISTANCES)
            for name in self.runs[0]
        }

    def _verdict(self, name: str, values: Values) -> tuple[float, float, str]:
        """The error, its limit, and what is wrong."""
        runs = self._runs(name)
        errors = [(measure(values, runs), self._limit(name, measure)) for measure in _DISTANCES]
        error, limit = max(errors, key=lambda pair: pair[0] / pair[1])
        ours, theirs = _aligned(values, runs)
        if error > limit:
            means = f"averages {fmean(ours):.4g}, against {fmean(theirs):.4g} on {self.name}"
            gaps = [abs(a - b) / _size(theirs) for a, b in zip(ours, theirs, strict=True)]
            first = next((n for n, gap in enumerate(gaps, start=1) if gap > limit), 1)
            since = f" from value {first}" if len(ours) > 1 else ""
            return error, limit, f"{name} is off{since}: it {means}"
        if len(lengths := set(map(len, runs))) == 1 and len(values) not in lengths:
            fault = f"{name} has {len(values)} values, and {len(runs[0])} on {self.name}"
            return error, limit, fault
        return error, limit, ""

    def _limit(self, name: str, distance: Callable[[Values, list[Values]], float]) -> float:
        runs = self._runs(name)
        apart = [distance(run, runs[:n] + runs[n + 1 :]) for n, run in enumerate(runs)]
        return max(SPREADS * math.hypot(*apart) / math.sqrt(len(apart)), self.tolerance)

    def _runs(self, name: str) -> list[Values]:
        return [_finite(run[name]) for run in self.runs]


def _level(values: Values, runs: list[Values]) -> float:
    """Noise averages out of it, so it sees a small shift in a job that is not seeded."""
    ours, theirs = _aligned(values, runs)
    return abs(fmean(ours) - fmean(theirs)) / _size(theirs)


def _shape(values: Values, runs: list[Values]) -> float:
    """Step by step, in the worst part of the run."""
    ours, theirs = _aligned(values, runs)
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    width = math.ceil(len(gaps) / PARTS)
    return max(fmean(gaps[n : n + width]) for n in range(0, len(gaps), width)) / _size(theirs)


_DISTANCES = (_level, _shape)


def _aligned(values: Values, runs: list[Values]) -> tuple[Values, Values]:
    """The steps that all have: the values, and the mean of the runs."""
    mean = [fmean(step) for _, *step in zip(values, *runs, strict=False)]
    return values[: len(mean)], mean


def _size(values: Values) -> float:
    return fmean(map(abs, values)) or 1.0


def _finite(values: Sequence[float | None]) -> Values:
    return [value for value in values if value is not None]
