"""Writes report.html, a single file that works offline. The template escapes every value."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import jinja2
from packaging.version import InvalidVersion, Version

from driftbisect.model.cost import TIME
from driftbisect.model.report import Report
from driftbisect.model.result import Result, tally
from driftbisect.reports import evidence, phrases, tables
from driftbisect.reports.html import charts, heat_map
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
        "evidence": evidence,
        "phrases": phrases,
        "tally": tally,
        "tables": tables,
        "charts": charts,
        "heat_map": heat_map,
    }
    page = templates.get_template("page.html").stream(
        report=report,
        stacks=stacks,
        cases=cases,
        errors=list(itertools.islice(_errors(report, stacks, cases["failing"]), MOST_CHARTS)),
        curves=list(itertools.islice(_curves(report, stacks), MOST_CHARTS)),
        costs=list(itertools.islice(_costs(report), MOST_CHARTS)),
        failures=shown,
        anchors={(name, result.case): n for n, (name, result) in enumerate(shown)},
        left_out=len(failures) - len(shown),
    )
    page.dump(str(file), "utf-8")


def _stacks(report: Report) -> Stacks:
    """Choose the results of the page's grid, which has a column for each stack.

    Of several runs of a case, the first that failed is shown. A later probe with the same name
    but other versions is left out. Where the names end in versions, the columns are in that order.
    """
    stacks: Stacks = {}
    versions: dict[str, dict[str, str]] = {}
    for probe in report.probes:
        column = stacks.setdefault(probe.name, {})
        if versions.setdefault(probe.name, probe.versions) == probe.versions:
            for result in probe.results:
                shown = column.get(result.case)
                if shown is None or (result.failed and not shown.failed):
                    column[result.case] = result
    with contextlib.suppress(InvalidVersion):
        parts = {name: name.rpartition(" ") for name in stacks}
        order = sorted(stacks, key=lambda name: (parts[name][0], Version(parts[name][2])))
        return {name: stacks[name] for name in order}
    return stacks


def _cases(stacks: Stacks) -> dict[str, list[str]]:
    """Split the cases into those that failed on some stack, and the others."""
    failed: dict[str, bool] = defaultdict(bool)
    for column in stacks.values():
        for case, result in column.items():
            failed[case] |= result.failed or result.unexpected
    return {
        "failing": [case for case in failed if failed[case]],
        "others": [case for case in failed if not failed[case]],
    }


def _errors(report: Report, stacks: Stacks, failing: list[str]) -> Iterator[Chart]:
    """Chart the error across stacks: for one case of each finding, or else each failing case."""
    blamed = dict.fromkeys(finding.cases[0] for finding in report.findings)
    for case in blamed or failing:
        results = {name: column[case] for name, column in stacks.items() if case in column}
        if sum(result.error is not None for result in results.values()) > 1:
            lines = [
                Line("error", [result.error for result in results.values()], "subject dotted"),
                Line("limit", [result.limit for result in results.values()], "limit"),
            ]
            labels = [name.rpartition(" ")[2][-14:] for name in results]
            yield charts.chart(case, labels, lines, log=True)


def _curves(report: Report, stacks: Stacks) -> Iterator[Chart]:
    """Chart the metrics of the user's command, and then the loss of whole training runs."""
    for finding in report.findings:
        yield from _metrics(tables.runs_of_finding(finding))
    yield from _metrics(tables.runs_of_report(report))

    runs = [
        (name, r) for name, column in stacks.items() for r in column.values() if r.check.training
    ]
    for name, result in sorted(runs, key=lambda run: not run[1].failed):
        subject, *baselines = result.check.training
        lines = [Line(run.name, run.loss, "baseline") for run in baselines]
        lines.append(Line("this case", subject.loss, "subject"))
        title = f"loss of {result.case}"
        if len(stacks) > 1:
            title += f" on {name}"
        steps = max(len(line.values) for line in lines)
        yield charts.chart(title, [str(step + 1) for step in range(steps)], lines)


def _costs(report: Report) -> Iterator[Chart]:
    """Chart the time of each step, and the memory at its end. A job without steps has one point."""
    found = [*(cost for finding in report.findings for cost in finding.costs), *report.costs]
    for cost in {id(cost): cost for cost in found}.values():
        unit, scale = ("ms", 1e3) if cost.case == TIME else ("MB", 1e-6)
        lines = [
            Line(side.name, [scale * v for v in side.by_step or [side.value]], f"stack{n} dotted")
            for n, side in enumerate([cost.before, cost.after])
        ]
        title = f"{cost.case} by step" if cost.steps else cost.measure
        yield charts.chart(f"{title}, in {unit}", list(map(str, cost.steps)) or [""], lines)


def _metrics(runs: Mapping[str, Result]) -> Iterator[Chart]:
    for metric, curves in tables.curves(runs).items():
        steps = tables.steps_to_show(curves.values())
        lines = [
            Line(name, [curve.get(step) for step in steps], f"stack{number} dotted")
            for number, (name, curve) in enumerate(curves.items())
        ]
        yield charts.chart(metric, [str(step) for step in steps], lines)
