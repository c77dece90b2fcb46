"""A job's metrics on several stacks, side by side."""

from collections.abc import Iterator, Mapping

from driftbisect.model.report import Finding, Report, Series
from driftbisect.util.text import spread

MOST_STACKS = 6
Table = list[list[str]]


def of_finding(finding: Finding) -> dict[str, Series]:
    change = finding.changes[0]
    return {finding.before: change.before.series, finding.after: change.after.series}


def of_report(report: Report) -> dict[str, Series]:
    """Where no finding shows them: each stack's first run."""
    runs = {p.name: r.series for p in reversed(report.probes) for r in p.results if r.series}
    names = list(dict.fromkeys(probe.name for probe in report.probes if probe.name in runs))
    return {} if report.findings else {name: runs[name] for name in names[:MOST_STACKS]}


def tables(stacks: Mapping[str, Series], most_rows: int) -> Iterator[Table]:
    """One for each metric. The first row is the header."""
    for metric in dict.fromkeys(name for series in stacks.values() for name in series):
        columns = [series.get(metric, []) for series in stacks.values()]
        positions = spread(range(max(map(len, columns))), most_rows)
        rows = [[str(n + 1), *(_number(column, n) for column in columns)] for n in positions]
        yield [[metric, *stacks], *rows]


def _number(values: list[float | None], position: int) -> str:
    if position >= len(values):
        return ""
    return "not finite" if values[position] is None else f"{values[position]:.5g}"
