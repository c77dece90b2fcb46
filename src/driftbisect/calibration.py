"""Sets the baseline by which the lab judges metrics, from repeated runs of one stack."""

from collections.abc import Collection

from .errors import Unbuildable, UsageError
from .job.baseline import FEWEST_RUNS, MOST_RUNS, TOLERANCE, Baseline
from .job.command import NO_METRIC
from .job.exits import CASE
from .lab import Lab
from .model import Result, Series
from .stacks import Stack
from .text import count, last_lines
from .work import Work

MOST_CRASHES = 2


class NoBaseline(Unbuildable):
    """Like a stack that cannot be built, it stops one cell and not the others."""


def calibrate(lab: Lab, work: Work, name: str, stack: Stack, overlaid: Collection[str]) -> None:
    """Does nothing where no metric is named."""
    lab.baseline = None
    if not lab.options.metrics:
        return
    runs: list[Series] = []
    crashes, known = 0, len(lab.report.probes)
    while len(runs) < (FEWEST_RUNS if all(run == runs[0] for run in runs) else MOST_RUNS):
        result = lab.probe(name, stack, work, [CASE], len(runs) + crashes + 1, overlaid)[CASE]
        for probe in lab.report.probes[known:]:
            probe.baseline = True
        if result.signature == NO_METRIC:
            raise UsageError(f"On {name}, {_with_its_log(result)}")
        if not result.series:
            crashes += 1
            if not runs or crashes > MOST_CRASHES:
                raise NoBaseline(f"{name} gives no baseline: {_with_its_log(result)}")
        elif any(None in values for values in result.series.values()):
            lab.report.note(
                f"On {name}, {result.message}. So other stacks are judged only by being finite. "
                "If fp16 skips its first steps, leave grad_norm out."
            )
            return
        else:
            runs.append(result.series)

    lab.baseline = Baseline(name, runs, lab.options.tolerance or TOLERANCE)
    limits = ", ".join(f"{limit:.1%} in {m}" for m, limit in lab.baseline.limits().items())
    alike = ", which were identical" if len(runs) == FEWEST_RUNS else ""
    lab.report.note(
        f"The baseline is {count(len(runs), 'run')} of {name}{alike}. "
        f"A shift shows if it is over {limits}."
    )


def _with_its_log(result: Result) -> str:
    return f"{result.message}\nThe end of its output:\n{last_lines(result.log)}"
