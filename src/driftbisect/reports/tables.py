"""Builds the tables that the terminal, report.md and report.html share.

A table is a list of rows of plain text, and its first row is the header.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby

from rich.filesize import decimal

from driftbisect.model.finding import Finding
from driftbisect.model.report import Grid, Report
from driftbisect.model.result import Outcome, Result
from driftbisect.util.text import some, spread

Table = list[list[str]]
# One metric of one run, by step. None stands for NaN and infinity.
Curve = dict[int, float | None]
# One case's outcome on each release. None means that the release could not be installed.
Outcomes = tuple[Outcome | None, ...]

MARKS = {"pass": ".", "mismatch": "X", "crash": "C", "hang": "H", "skip": "-", None: "?"}
MARKS_LEGEND = ". pass   X mismatch   C crash   H hang   - skip   ? cannot be installed"
TRAINING_LEGEND = "In brackets: the ratio to DDP in the same dtype, with the same seed."
MOST_STACKS = 6


def scan(grid: Grid) -> Table:
    """Return a row of marks for each release. Cases with equal outcomes share a numbered column."""
    columns = _scan_columns(grid)
    rows = [["release", *(str(number + 1) for number in range(len(columns)))]]
    for position, release in enumerate(grid.releases):
        rows.append([release, *(MARKS[outcomes[position]] for outcomes in columns)])
    return rows


def scan_key(grid: Grid) -> Table:
    """Explain each column of `scan`: its cases, and the ranges of releases with each outcome."""
    rows = [["column", "cases", "outcomes"]]
    for number, (outcomes, cases) in enumerate(_scan_columns(grid).items(), start=1):
        rows.append([str(number), some(cases, 2), _ranges(grid.releases, outcomes)])
    return rows


def _scan_columns(grid: Grid) -> dict[Outcomes, list[str]]:
    """Group the cases by their outcomes. Groups with a failure come first."""
    cases = defaultdict(list)
    for case, outcomes in grid.outcomes.items():
        cases[tuple(outcomes)].append(case)
    order = sorted(cases, key={"mismatch", "crash", "hang"}.isdisjoint)
    return {outcomes: cases[outcomes] for outcomes in order}


def _ranges(releases: list[str], outcomes: Outcomes) -> str:
    """Describe the outcomes as in "pass 1.0 to 1.2, crash 1.3"."""
    parts = []
    for outcome, pairs in groupby(zip(outcomes, releases, strict=True), key=lambda pair: pair[0]):
        first, *rest = [release for _, release in pairs]
        span = f"{first} to {rest[-1]}" if rest else first
        parts.append(f"{outcome or 'untested'} {span}")
    return ", ".join(parts)


def runs_of_finding(finding: Finding) -> dict[str, Result]:
    """Return the runs whose metrics a finding shows, each with the heading of its column."""
    change = finding.changes[0]
    return {finding.before or "without it": change.before, finding.after or "with it": change.after}


def runs_of_report(report: Report) -> dict[str, Result]:
    """Return the first run with metrics of each stack, unless findings already show metrics."""
    if report.findings:
        return {}
    runs: dict[str, Result] = {}
    for probe in report.probes:
        for result in probe.results:
            if result.metrics.series and len(runs) < MOST_STACKS:
                runs.setdefault(probe.name, result)
    return runs


def curves(runs: Mapping[str, Result]) -> dict[str, dict[str, Curve]]:
    """Return the curves of the runs, by metric and then by the name of the run."""
    names = dict.fromkeys(metric for result in runs.values() for metric in result.metrics.series)
    return {
        metric: {name: run.metrics.curve(metric) for name, run in runs.items()} for metric in names
    }


def steps_to_show(curves: Iterable[Curve]) -> list[int]:
    """Return the steps that all curves share, and those beyond the end of the shortest one."""
    logged = [set(curve) for curve in curves if curve]
    shared = set.intersection(*logged)
    first_end = min(max(steps) for steps in logged)
    every = sorted(set.union(*logged))
    return [step for step in every if not shared or step in shared or step > first_end]


def metrics(runs: Mapping[str, Result], most_rows: int) -> list[Table]:
    """Return a table for each metric, with a row for each step and a column for each run."""
    tables = []
    for metric, by_run in curves(runs).items():
        rows = [[metric, *by_run]]
        for step in spread(steps_to_show(by_run.values()), most_rows):
            rows.append([str(step), *(_value_at(step, values) for values in by_run.values())])
        tables.append(rows)
    return tables


def _value_at(step: int, values: Curve) -> str:
    if step not in values:
        return ""
    return "not finite" if values[step] is None else f"{values[step]:.5g}"


def training(results: Iterable[Result]) -> Table:
    """Compare whole training runs with their baseline. Without such runs, the table is empty."""
    rows = [_training_row(result) for result in results if result.check.training]
    header = ["case", "outcome", "final loss", "samples a second", "peak memory"]
    return [header, *rows] if rows else []


def _training_row(result: Result) -> list[str]:
    run, baseline = result.check.training[:2]
    return [
        result.case,
        result.outcome,
        _with_ratio(run.final_loss, baseline.final_loss, "{:.4g}".format),
        _with_ratio(run.samples_per_second, baseline.samples_per_second, "{:.4g}".format),
        _with_ratio(run.peak_memory, baseline.peak_memory, lambda size: decimal(int(size))),
    ]


def _with_ratio(value: float | None, baseline: float | None, show: Callable[[float], str]) -> str:
    if value is None:
        return "not finite"
    if not baseline:
        return show(value)
    return f"{show(value)} ({value / baseline:.2f}x)"
