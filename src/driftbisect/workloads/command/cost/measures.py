"""Says what is compared between the runs of two variants, for each case of cost."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from driftbisect.environments.startup.usage.records import WARM_UP
from driftbisect.model.cost import GPU_ALLOCATED, GPU_RESERVED, MEMORY, TIME, Cost, Side
from driftbisect.search.sequential import Decision, Ratio
from driftbisect.util.text import count, spread
from driftbisect.workloads.command.cost.usage import Usage

# With fewer steps after its warm-up, a job counts as one without steps.
FEWEST_STEPS = 3
# Smaller differences than these count for nothing, whatever share they are.
LEAST_SECONDS, LEAST_BYTES = 0.02, 16e6
# A leak adds at least this much in each of the parts that the steps are split into.
LEAST_LEAK, PARTS = 0.5e6, 4
# A job that leaks, and was stopped, is judged by what it would hold at this step.
HORIZON = 1000
MOST_POINTS = 100
_MEMORIES = {
    MEMORY: "memory",
    GPU_ALLOCATED: "allocated GPU memory",
    GPU_RESERVED: "reserved GPU memory",
}


@dataclass(frozen=True)
class Measure:
    """One case of cost, in each run of the old variant and of the new one."""

    case: str
    runs: tuple[Sequence[Usage], Sequence[Usage]]

    @property
    def steps(self) -> int:
        """How many steps all runs have. Only those are compared, since steps differ in size."""
        fewest = min(len(run.steps) for side in self.runs for run in side)
        return fewest if fewest >= FEWEST_STEPS else 0

    @property
    def was_stopped(self) -> bool:
        return any(run.was_stopped for side in self.runs for run in side)

    @property
    def ratio(self) -> Ratio:
        return Ratio.of(*map(self._values, self.runs))

    def limit(self, share: float) -> float:
        """Return the share by which the cost may grow, which is larger for a tiny job."""
        least = LEAST_SECONDS / (self.steps or 1) if self.case == TIME else LEAST_BYTES
        return max(share, least / statistics.median(self._values(self.runs[0])))

    def described(self, names: Sequence[str], decision: Decision, share: float) -> Cost:
        shown, ratio = spread(range(self.steps), MOST_POINTS), self.ratio
        before, after = (self._side(*side, shown) for side in zip(names, self.runs, strict=True))
        steps = f"{count(self.steps, 'step')} after a warm-up of {WARM_UP}"
        ending = "was then stopped" if self.was_stopped else "came to its end"
        return Cost(
            case=self.case,
            measure=self._name,
            decision=decision,
            ratio=ratio.estimate,
            interval=(ratio.low, ratio.high),
            limit=self.limit(share),
            runs=ratio.turns,
            extent=f"The job took {steps}, and {ending}." if self.steps else "",
            before=before,
            after=after,
            steps=[WARM_UP + 1 + position for position in shown],
        )

    @property
    def _name(self) -> str:
        if self.case == TIME:
            return "time for each step" if self.steps else "time of the whole work"
        memory = _MEMORIES[self.case]
        return f"{memory} by step {HORIZON}" if self._is_projected else f"peak {memory}"

    @property
    def _is_projected(self) -> bool:
        return self.was_stopped and self.steps < HORIZON and any(map(self._leak, self.runs))

    def _values(self, runs: Sequence[Usage]) -> list[float]:
        """Return the value of each run. None is zero, so that each has a logarithm."""
        steps = self.steps
        if self.case == TIME:
            times = [statistics.fmean(self._curve(run)) if steps else run.work for run in runs]
            return [max(seconds, 1e-6) for seconds in times]
        peaks = [run.steps[steps - 1].peak if self.was_stopped else run.peak for run in runs]
        sizes = [peak.get(self.case, 0.0) for peak in peaks]
        if self._is_projected:
            growths = [max(_growth(self._curve(run)), 0) * (HORIZON - steps) for run in runs]
            sizes = [size + growth for size, growth in zip(sizes, growths, strict=True)]
        return [max(size, LEAST_BYTES / 4) for size in sizes]

    def _curve(self, run: Usage) -> list[float]:
        steps = run.steps[: self.steps]
        return [s.seconds if self.case == TIME else s.held.get(self.case, 0.0) for s in steps]

    def _leak(self, runs: Sequence[Usage]) -> float:
        curves = [] if self.case == TIME else list(map(self._curve, runs))
        is_steady = curves and all(map(_grows_steadily, curves))
        return statistics.median(map(_growth, curves)) if is_steady else 0.0

    def _side(self, name: str, runs: Sequence[Usage], shown: Sequence[int]) -> Side:
        curves = list(map(self._curve, runs))
        every_run = [run for side in self.runs for run in side]
        apart = [what for what in runs[0].apart if all(what in run.apart for run in every_run)]
        return Side(
            name=name,
            value=statistics.median(self._values(runs)),
            by_step=[statistics.median(curve[step] for curve in curves) for step in shown],
            leak=self._leak(runs),
            apart={
                what: statistics.median(run.apart[what] for run in runs)
                for what in apart
                if self.case == TIME
            },
        )


def _lows(curve: Sequence[float]) -> list[float]:
    """Return the least value of each part of the curve. What comes and goes is not in those."""
    size = len(curve) // PARTS
    start = len(curve) - size * PARTS
    return [min(curve[start + size * part :][:size]) for part in range(PARTS)] if size else []


def _grows_steadily(curve: Sequence[float]) -> bool:
    """A cache that fills up grows less and less, and a leak does not."""
    rises = [later - earlier for earlier, later in pairwise(_lows(curve))]
    return bool(rises) and min(rises) >= max(LEAST_LEAK, max(rises) / 2)


def _growth(curve: Sequence[float]) -> float:
    """Return by how much the curve rises in a step, leaving out any one jump."""
    rises = [later - earlier for earlier, later in pairwise(_lows(curve))]
    return statistics.median(rises) / (len(curve) // PARTS) if rises else 0.0
