"""Judges a run's metrics by repeated runs of a good stack, and by how much those runs differ."""

import functools
import math
from dataclasses import dataclass
from itertools import pairwise

from driftbisect.model.judgement import Distance, NotJudged
from driftbisect.model.result import METRIC_NOT_FINITE, METRIC_OFF, Result
from driftbisect.workloads.command import curve_gaps
from driftbisect.workloads.command.curve_gaps import mean
from driftbisect.workloads.command.metrics.curves import FROM_A_PROGRESS_BAR

# A command that repeats itself exactly in the fewer runs is seeded. Any other gets the more.
FEWEST_RUNS, MOST_RUNS = 3, 6
# With six runs, Student's t puts a healthy run beyond this many spreads once in 500 times.
SPREADS = 6.0
# Releases round differently, so even a seeded command may move this much.
TOLERANCE = 0.01
# With noise that would hide this shift, half of a metric's value, agreement means nothing.
TOO_NOISY = 0.5

# A metric's values by step, with None for NaN and infinity.
Curve = dict[int, float | None]
# One run's curves, by metric.
Run = dict[str, Curve]


def run_of(result: Result) -> Run:
    return {metric: result.metrics.curve(metric) for metric in result.metrics.series}


@dataclass(frozen=True)
class MetricBaseline:
    # The name of the stack that the runs were made on.
    name: str
    runs: list[Run]
    tolerance: float = TOLERANCE

    def judge(self, result: Result) -> Result:
        """Return the result with a verdict on its metrics."""
        run = run_of(result)
        if not run or any(self._is_broken(metric, curve) for metric, curve in run.items()):
            return result
        found = [
            self._compare(result, metric, self._curves(metric), self.name)
            for metric in run
            if metric not in self.broken
        ]
        judged = result.model_copy(update={"outcome": "pass", "signature": "", "message": ""})
        distances = [one for one in found if isinstance(one, Distance)]
        if distances:
            worst = max(distances, key=lambda distance: distance.ratio)
            judged.error, judged.limit = worst.size, worst.limit
        if faults := [distance.message for distance in distances if distance.ratio > 1]:
            judged.outcome, judged.signature = "mismatch", METRIC_OFF
            judged.message = "; ".join(faults)
        elif reasons := [one.reason for one in found if isinstance(one, NotJudged)]:
            judged.outcome, judged.message = "skip", f"the job {reasons[0]}"
        return judged

    def distance(self, old: Result, new: Result) -> Distance | NotJudged:
        """Compare two runs directly, allowing for the baseline's noise."""
        before, after = run_of(old), run_of(new)
        if not before or before.keys() != after.keys():
            return NotJudged("logged no metrics to compare")
        if self.broken and not (old.failed or new.failed):
            return NotJudged(f"had no baseline, as {self.broken[0]} is not finite on {self.name}")
        found = [self._compare(new, m, [before[m]], "the older stack") for m in after]
        distances = [one for one in found if isinstance(one, Distance)]
        worst = max(distances, key=lambda distance: distance.ratio, default=None)
        if worst and worst.ratio > 1:
            return worst

        doubts = [one for one in found if isinstance(one, NotJudged)]
        if METRIC_NOT_FINITE in (old.signature, new.signature):
            doubts.append(NotJudged("logged a metric that is NaN or infinite"))
        doubts += [
            NotJudged(f"logged a {metric} so noisy that a shift of {limit:.0%} would not show")
            for metric, limit in self.limits().items()
            if limit > max(TOO_NOISY, self.tolerance)
        ]
        return worst if worst and not doubts else doubts[0]

    def limits(self) -> dict[str, float]:
        """Return for each metric the least shift of the whole curve that would show."""
        return {m: min(limits) for m, limits in self._limits.items() if m not in self.broken}

    @functools.cached_property
    def broken(self) -> list[str]:
        """The metrics that end as NaN or infinity even here. Others need only be finite in them."""
        return [m for m in self.runs[0] if any(map(_ends_not_finite, self._curves(m)))]

    @functools.cached_property
    def _limits(self) -> dict[str, list[float]]:
        """How far a healthy run may stray in each measure, by how far each is from the others."""
        limits = {}
        for metric in self.runs[0]:
            curves = self._curves(metric)
            pairs = [_aligned(c, curves[:n] + curves[n + 1 :]) for n, c in enumerate(curves)]
            apart = [curve_gaps.measure(ours, theirs) for _, ours, theirs in pairs if ours]
            limits[metric] = [
                max(SPREADS * math.hypot(*sizes) / math.sqrt(len(sizes)), self.tolerance)
                for sizes in zip(*apart or [(0.0, 0.0, 0.0)], strict=True)
            ]
        return limits

    def _is_broken(self, metric: str, curve: Curve) -> bool:
        """Return whether it is NaN or infinite, other than in the overflows that fp16 has."""
        overflows = any(map(_not_finite, self._curves(metric)))
        return _ends_not_finite(curve) or (bool(_not_finite(curve)) and not overflows)

    def _compare(
        self, result: Result, metric: str, others: list[Curve], where: str
    ) -> Distance | NotJudged:
        """Return the distance of the result's curve from the mean of the others."""
        curve = result.metrics.curve(metric)
        steps, ours, theirs = _aligned(curve, others)
        distance = self._of_values(metric, steps, ours, theirs, where) if steps else None
        if distance and distance.ratio > 1:
            return distance

        is_a_bar = FROM_A_PROGRESS_BAR in result.metrics.sources.get(metric, "")
        fault = self._other_steps(metric, curve, others[0], is_a_bar)
        if fault := fault or self._other_overflows(metric, curve, others[0]):
            return Distance(size=None, limit=self.tolerance, message=f"{metric} {fault} on {where}")
        if not (distance and _covers(steps, others)):
            return NotJudged(f"logged {metric} at too few of the steps that it has on {where}")
        return distance

    def _of_values(
        self, metric: str, steps: list[int], ours: list[float], theirs: list[float], where: str
    ) -> Distance:
        sizes = zip(curve_gaps.measure(ours, theirs), self._limits[metric], strict=True)
        size, limit = max(sizes, key=lambda pair: pair[0] / pair[1])
        gaps = curve_gaps.by_step(ours, theirs)
        first = next((n for n, gap in enumerate(gaps) if abs(gap) > limit), 0)
        since = f" from step {steps[first]}" if len(steps) > 1 else ""
        means = f"averages {mean(ours[first:]):.4g}, against {mean(theirs[first:]):.4g} on {where}"
        return Distance(size=size, limit=limit, message=f"{metric} is off{since}: it {means}")

    def _other_steps(self, metric: str, curve: Curve, other: Curve, is_a_bar: bool) -> str:
        """Say how the steps differ, in a way in which those of the baseline's runs do not."""
        usual = self._curves(metric)
        if len({max(one) for one in usual}) == 1 and _ends_apart(curve, other):
            return f"ends at step {max(curve)}, and at {max(other)}"
        # A progress bar is drawn by the clock, so a faster release shows fewer steps.
        is_regular = not is_a_bar and all(one.keys() == usual[0].keys() for one in usual)
        if is_regular and (missing := other.keys() - curve.keys()):
            return f"has no value at step {min(missing)}, and has one"
        return ""

    def _other_overflows(self, metric: str, curve: Curve, other: Curve) -> str:
        """Say how the values that are not finite differ, by more than in the baseline's runs."""
        usual = [_not_finite(one) for one in self._curves(metric)]
        ours, theirs = _not_finite(curve), _not_finite(other)
        if any(steps != usual[0] for steps in usual):
            # With no seed, fp16 overflows at other steps in each run.
            is_often = len(ours) > 2 * max(map(len, [*usual, theirs])) + 2
            return f"is NaN or infinite at {len(ours)} steps, and at {len(theirs)}" * is_often
        step = min((ours ^ theirs) & curve.keys() & other.keys(), default=None)
        if step in ours:
            return f"is NaN or infinite at step {step}, and finite"
        return f"is finite at step {step}, and NaN or infinite" if step in theirs else ""

    def _curves(self, metric: str) -> list[Curve]:
        return [run[metric] for run in self.runs]


def _not_finite(curve: Curve) -> set[int]:
    return {step for step, value in curve.items() if value is None}


def _ends_not_finite(curve: Curve) -> bool:
    return curve[max(curve)] is None


def _ends_apart(one: Curve, other: Curve) -> bool:
    """Return whether one run stopped earlier, by more than the way that it logs can explain."""
    intervals = [b - a for curve in (one, other) for a, b in pairwise(curve)]
    return abs(max(one) - max(other)) >= max(intervals, default=1)


def _aligned(curve: Curve, others: list[Curve]) -> tuple[list[int], list[float], list[float]]:
    """Return the steps that can be compared, the curve's values, and the mean of the others'."""
    steps, ours, theirs = [], [], []
    for step, value in curve.items():
        values = [found for other in others if (found := other.get(step)) is not None]
        if value is not None and values:
            steps.append(step)
            ours.append(value)
            theirs.append(mean(values))
    return steps, ours, theirs


def _covers(compared: list[int], others: list[Curve]) -> bool:
    """Return whether a step was compared in each part of what all the other runs reach."""
    end, done = min(map(max, others)), set(compared)
    finite = {step for other in others for step, value in other.items() if value is not None}
    steps = sorted(step for step in finite if step <= end)
    return all(done.intersection(steps[part]) for part in curve_gaps.parts(len(steps)))
