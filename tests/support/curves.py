"""Loss curves of a job that is not seeded, judged against a baseline of others like them."""

import random

from driftbisect.model.result import Result
from driftbisect.workloads.command.baseline import MOST_RUNS, MetricBaseline, run_of


def curve(dice, steps, scale=1.0):
    """Each run has a level of its own, and each step its own noise."""
    level = scale * dice.gauss(1, 0.01)
    return {"loss": [level * (4 - 2 * n / steps) * dice.gauss(1, 0.05) for n in range(steps)]}


def baseline_of(series):
    return MetricBaseline(
        "good", [run_of(Result(case="run", outcome="pass", series=s)) for s in series]
    )


def flagged(baseline, series):
    result = Result(case="run", outcome="pass", series=series)
    return baseline.judge(result).failed


def share_flagged(trials, steps, scale):
    dice, total = random.Random(0), 0
    for _ in range(trials):
        baseline = baseline_of([curve(dice, steps) for _ in range(MOST_RUNS)])
        total += flagged(baseline, curve(dice, steps, scale))
    return total / trials
