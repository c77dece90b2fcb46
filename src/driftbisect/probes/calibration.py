"""Sets up the baseline that other stacks are measured against."""

from collections import defaultdict

from driftbisect.model.recorder import Recorder
from driftbisect.model.result import Result
from driftbisect.model.variant import Variant
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.prober import Prober
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import count, last_lines, some
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command import metrics
from driftbisect.workloads.command.baseline import (
    FEWEST_RUNS,
    MOST_RUNS,
    TOLERANCE,
    MetricBaseline,
    Run,
    run_of,
)
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.metrics import NO_METRIC
from driftbisect.workloads.command.miniature import blind_spots
from driftbisect.workloads.command.tracing import baseline as tracing
from driftbisect.workloads.command.tracing.baseline import TraceBaseline
from driftbisect.workloads.command.tracing.job_trace import traced_steps_of
from driftbisect.workloads.command.tracing.traced_run import NO_MODEL

MOST_CRASHES = 2


class NoBaseline(Unbuildable):
    """The command fails on the stack. Like a failed install, that stops one cell and no other."""


def needs_baseline(workload: Workload) -> bool:
    return bool(workload.job.metrics or workload.job.is_traced)


def calibrate(prober: Prober, name: str, variant: Variant) -> Baseline:
    """Make the variant the baseline. With --metric or --trace, run it to learn its noise."""
    if prober.workload.job.is_traced:
        return _measure_traces(prober, name, variant)
    return Baseline(variant.stack, _measure_metrics(prober, name, variant))


def note_what_was_read(recorder: Recorder, result: Result) -> None:
    """Say where each metric's values came from and how far a trace goes, so that the user sees."""
    if result.extent:
        recorder.note(result.extent)
    reasons = defaultdict(list)
    for rule, reason in result.rules_not_judged.items():
        reasons[reason].append(rule)
    if lines := [f"\n  {', '.join(rules)}: {reason}" for reason, rules in reasons.items()]:
        recorder.note(f"Rules of training that were not judged:{''.join(lines)}")
    for metric, source in result.metrics.sources.items():
        recorder.note(f"{metric}: {source}.")


def _run(prober: Prober, name: str, variant: Variant, attempt: int, missing: int) -> Result:
    """Make one run of a baseline that still lacks this many, and start the next ones beside it."""
    for ahead in range(min(prober.width([CASE]), missing)):
        prober.start(variant, [CASE], attempt + ahead, is_baseline=True)
    return prober.probe(name, variant, [CASE], attempt, is_baseline=True)[CASE]


def _measure_traces(prober: Prober, name: str, variant: Variant) -> Baseline:
    runs: list[str] = []
    results: list[Result] = []

    def are_alike() -> bool:
        return len(set(map(traced_steps_of, runs))) <= 1

    while missing := (tracing.FEWEST_RUNS if are_alike() else tracing.MOST_RUNS) - len(runs):
        result = _run(prober, name, variant, len(runs) + 1, missing)
        if result.message == NO_MODEL:
            raise UsageError(f"On {name}, {_with_its_log(result)}")
        if not result.trace and result.outcome == "pass":
            if any(one.kind == "model" for one in result.alterations):
                raise NoBaseline(f"{name} gives no baseline: the job never called its model.")
            prober.recorder.note("The job called no model, so only its exit code is judged.")
            return Baseline(variant.stack)
        if not result.trace:
            raise NoBaseline(f"{name} gives no baseline: {_with_its_log(result)}")
        if reason := blind_spots.learns_nothing(result):
            raise NoBaseline(f"{name} gives no baseline: {reason}.")
        if not runs:
            note_what_was_read(prober.recorder, result)
        runs.append(result.trace)
        results.append(result)

    traces = TraceBaseline(name, tuple(runs), prober.reruns, prober.workload.job.tolerance)
    if not traces.can_be_compared:
        raise NoBaseline(
            f"The runs of {name} differ from each other from the start, although torch, numpy and "
            "random were seeded. So nothing can be compared. Seed what else is random in the job."
        )
    alike = ", which were identical" if are_alike() else ""
    prober.recorder.note(f"The baseline is {count(len(runs), 'traced run')} of {name}{alike}.")
    baseline = Baseline(variant.stack, traces)
    if len(set(runs)) == 1:  # equal to their very ends, so that further runs would tell nothing
        prober.adopt(variant, baseline, results)
    return baseline


def _measure_metrics(prober: Prober, name: str, variant: Variant) -> MetricBaseline | None:
    """Return None if no metric is named."""
    workload = prober.workload
    if not workload.job.metrics:
        return None

    runs: list[Run] = []
    crashes = 0
    while len(runs) < _runs_needed(runs):
        attempt = len(runs) + crashes + 1
        result = _run(prober, name, variant, attempt, _runs_needed(runs) - len(runs))
        if result.signature == NO_METRIC:
            raise UsageError(f"On {name}, {_with_its_log(result)}")
        if len(result.metrics.series) < len(metrics.parse(workload.job.metrics)):
            crashes += 1
            if not runs or crashes > MOST_CRASHES:
                raise NoBaseline(f"{name} gives no baseline: {_with_its_log(result)}")
        else:
            if not runs:
                note_what_was_read(prober.recorder, result)
            runs.append(run_of(result))

    for metric in runs[0]:
        if not set(runs[0][metric]).intersection(*(run[metric] for run in runs)):
            raise UsageError(
                f"The runs of {name} log {metric} at different steps, so they cannot be compared. "
                "Log it at fixed steps."
            )
    baseline = MetricBaseline(name, runs, workload.job.tolerance or TOLERANCE)
    alike = ", which were identical" if len(runs) == FEWEST_RUNS else ""
    text = f"The baseline is {count(len(runs), 'run')} of {name}{alike}."
    if limits := [f"{limit:.1%} in {metric}" for metric, limit in baseline.limits().items()]:
        text += f" A shift of the whole curve shows if it is over {', '.join(limits)}."
    if baseline.broken:
        text += f" There, {some(baseline.broken)} ends as NaN or infinity, so it sets no limit."
    prober.recorder.note(text)
    return baseline


def _runs_needed(runs: list[Run]) -> int:
    """A seeded command repeats itself exactly. Any other needs more runs to show its noise."""
    return FEWEST_RUNS if all(run == runs[0] for run in runs) else MOST_RUNS


def _with_its_log(result: Result) -> str:
    return f"{result.message}\nThe end of its output:\n{last_lines(result.log)}"
