"""report.html: one file that works offline. The template escapes every value."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jinja2
from packaging.version import InvalidVersion, Version

from driftbisect.model.report import Report, Result, Series, tally
from driftbisect.reports import grid, phrases, series, training
from driftbisect.reports.html import charts
from driftbisect.reports.html.charts import Chart, Line

MOST_CHARTS, MOST_FAILURES = 24, 2000
# For each stack by name, the result that stands for each case.
Stacks = dict[str, dict[str, Result]]


def write(report: Report, file: Path) -> None:
    stacks = _stacks(report)
    cases = _cases(stacks)
    failures = [
        (name, r) for name, column in stacks.items() for r in phrases.notable(column.values())
    ]
    shown = failures[:MOST_FAILURES]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "phrases": phrases,
        "tally": tally,
        "grid": grid,
        "charts": charts,
        "training": training,
    }
    page = templates.get_template("page.html").stream(
        report=report,
        stacks=stacks,
        cases=cases,
        errors=list(itertools.islice(_errors(report, stacks, cases["failing"]), MOST_CHARTS)),
        curves=list(itertools.islice(_curves(report, stacks), MOST_CHARTS)),
        failures=shown,
        anchors={(name, result.case): n for n, (name, result) in enumerate(shown)},
        left_out=len(failures) - len(shown),
    )
    page.dump(str(file), "utf-8")


def _stacks(report: Report) -> Stacks:
    """Releases come in their order. A stack is as it was first probed, and bad if any run was."""
    stacks: Stacks = {}
    versions: dict[str, dict[str, str]] = {}
    for probe in report.probes:
        column = stacks.setdefault(probe.name, {})
        if versions.setdefault(probe.name, probe.versions) == probe.versions:
            for result in probe.results:
                if result.case not in column or result.failed > column[result.case].failed:
                    column[result.case] = result
    with contextlib.suppress(InvalidVersion):
        parts = {name: name.rpartition(" ") for name in stacks}
        order = sorted(stacks, key=lambda name: (parts[name][0], Version(parts[name][2])))
        return {name: stacks[name] for name in order}
    return stacks


def _cases(stacks: Stacks) -> dict[str, list[str]]:
    failed: dict[str, bool] = defaultdict(bool)
    for column in stacks.values():
        for case, result in column.items():
            failed[case] |= result.failed or result.unexpected
    return {
        "failing": [case for case in failed if failed[case]],
        "others": [case for case in failed if not failed[case]],
    }


def _errors(report: Report, stacks: Stacks, failing: list[str]) -> Iterator[Chart]:
    for case in dict.fromkeys(finding.cases[0] for finding in report.findings) or failing:
        results = {name: column[case] for name, column in stacks.items() if case in column}
        if sum(result.error is not None for result in results.values()) > 1:
            lines = [
                Line("error", [result.error for result in results.values()], "subject dotted"),
                Line("limit", [result.limit for result in results.values()], "limit"),
            ]
            labels = [name.rpartition(" ")[2][-14:] for name in results]
            yield charts.chart(case, labels, lines, log=True)


def _curves(report: Report, stacks: Stacks) -> Iterator[Chart]:
    for sides in [*map(series.of_finding, report.findings), series.of_report(report)]:
        yield from _metrics(sides)
    runs = [(name, r) for name, column in stacks.items() for r in column.values() if r.training]
    for name, result in sorted(runs, key=lambda run: not run[1].failed):
        subject, *baselines = result.training
        lines = [Line(run.name, run.loss, "baseline") for run in baselines]
        lines.append(Line("this case", subject.loss, "subject"))
        yield _by_step(f"loss of {result.case}" + f" on {name}" * (len(stacks) > 1), lines)


def _metrics(sides: dict[str, Series]) -> Iterator[Chart]:
    for metric in dict.fromkeys(name for side in sides.values() for name in side):
        lines = [
            Line(name, side.get(metric, []), f"stack{number} dotted")
            for number, (name, side) in enumerate(sides.items())
        ]
        yield _by_step(metric, lines)


def _by_step(title: str, lines: list[Line]) -> Chart:
    steps = max(len(line.values) for line in lines)
    return charts.chart(title, [str(step + 1) for step in range(steps)], lines)
