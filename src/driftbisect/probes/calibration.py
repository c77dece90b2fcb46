"""Measures the baseline that a command's metrics are judged by, from repeated runs of one stack."""

from driftbisect.model.report import Result, Series
from driftbisect.model.variant import Variant
from driftbisect.probes.prober import Prober
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import count, last_lines
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command.baseline import FEWEST_RUNS, MOST_RUNS, TOLERANCE, Baseline
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.workload import NO_METRIC, Command

MOST_CRASHES = 2


class NoBaseline(Unbuildable):
    """The command fails on the stack. Like a failed install, that stops one cell and no other."""


def uses_metrics(workload: Workload) -> bool:
    return isinstance(workload, Command) and bool(workload.options.metrics)


def calibrate(prober: Prober, name: str, variant: Variant) -> Baseline | None:
    """Return the baseline. There is none without --metric, or if a metric is not finite here."""
    workload = prober.workload
    if not isinstance(workload, Command) or not workload.options.metrics:
        return None

    runs: list[Series] = []
    crashes = 0
    while len(runs) < _runs_needed(runs):
        attempt = len(runs) + crashes + 1
        result = prober.probe(name, variant, [CASE], attempt, is_baseline=True)[CASE]
        if result.signature == NO_METRIC:
            raise UsageError(f"On {name}, {_with_its_log(result)}")
        if not result.series:
            crashes += 1
            if not runs or crashes > MOST_CRASHES:
                raise NoBaseline(f"{name} gives no baseline: {_with_its_log(result)}")
        elif any(None in values for values in result.series.values()):
            prober.recorder.note(
                f"On {name}, {result.message}. So other stacks are judged only by being finite. "
                "If fp16 skips its first steps, leave grad_norm out."
            )
            return None
        else:
            runs.append(result.series)

    baseline = Baseline(name, runs, workload.options.tolerance or TOLERANCE)
    limits = ", ".join(f"{limit:.1%} in {metric}" for metric, limit in baseline.limits().items())
    alike = ", which were identical" if len(runs) == FEWEST_RUNS else ""
    prober.recorder.note(
        f"The baseline is {count(len(runs), 'run')} of {name}{alike}. "
        f"A shift shows if it is over {limits}."
    )
    return baseline


def _runs_needed(runs: list[Series]) -> int:
    """A seeded command repeats itself exactly. Any other needs more runs to show its noise."""
    return FEWEST_RUNS if all(run == runs[0] for run in runs) else MOST_RUNS


def _with_its_log(result: Result) -> str:
    return f"{result.message}\nThe end of its output:\n{last_lines(result.log)}"
