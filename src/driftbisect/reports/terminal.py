"""The answer as plain lines, ready to paste into an upstream issue."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from driftbisect.model.report import Finding, Grid, Probe, Report, Series, tally
from driftbisect.reports import grid, phrases, series, training
from driftbisect.util.text import last_lines

MOST_CASES, MOST_CAUSES, MOST_VALUES = 12, 2, 6
_COLOURS = {"regression": "bold red", "fix": "bold green", "change": "bold yellow"}
Line = str | Text


def show(report: Report) -> None:
    console = Console(soft_wrap=True)
    for line in _lines(report):
        console.print(Text(line) if isinstance(line, str) else line)


def _lines(report: Report) -> Iterator[Line]:
    yield ""
    yield Text.assemble((report.title, "bold"), "   ", report.setting)
    if report.grid:
        yield from _grid(report.grid)
    for finding in report.findings:
        yield from _finding(finding)
    for probe in report.answers:
        yield ""
        if len(report.answers) > 1 or report.command == "matrix":
            yield Text(probe.label, "bold")
        yield from [_quoted(probe.problem)] if probe.problem else _probe(probe)
    yield from _series(series.of_report(report))
    for note in report.notes:
        yield ""
        yield note.text
        if note.output:
            yield _quoted(note.output)


def _grid(outcomes: Grid) -> Iterator[Line]:
    rows = grid.rows(outcomes)
    width = max(len(row[0]) for row in rows)
    yield ""
    for name, *marks in rows:
        line = Text(f"{name:{width}} " + "".join(f"{mark:>3}" for mark in marks))
        line.highlight_regex(r"(?<= )[XCH]\b", "bold red")
        yield line
    yield Text(grid.LEGEND, "dim")
    yield ""
    for number, cases, stretches in grid.key(outcomes):
        yield f"{number:>2}  {cases}\n    {stretches}"


def _finding(finding: Finding) -> Iterator[Line]:
    yield ""
    headline = phrases.headline(finding), _COLOURS[finding.kind]
    yield Text.assemble(headline, "   ", phrases.scope(finding))
    shown = finding.changes[:MOST_CASES]
    width = max(len(change.after.case) for change in shown)
    for change in shown:
        yield f"  {change.after.case:{width}}   {phrases.movement(change)}"
    if len(finding.changes) > len(shown):
        yield f"  and {len(finding.changes) - len(shown)} more in report.md"
    for cause in list(dict.fromkeys(map(phrases.cause, shown)))[:MOST_CAUSES]:
        yield f"  failure: {cause}"
    yield from _series(series.of_finding(finding))
    for caveat in phrases.caveats(finding):
        yield f"  {caveat}"
    yield f"  reproduce: {finding.reproduce}"
    if finding.kind != "fix":
        yield f"  to report it, paste {finding.issue_file}"


def _series(stacks: dict[str, Series]) -> Iterator[Line]:
    for table in series.tables(stacks, MOST_VALUES):
        yield from _table(table)


def _table(rows: list[list[str]]) -> Iterator[Line]:
    """The first row is the header."""
    widths = [max(10, *map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        yield Text("  " + "  ".join(cells), "" if number else "bold")


def _probe(probe: Probe) -> Iterator[Line]:
    notable = phrases.notable(probe.results)
    for result in notable[:MOST_CASES]:
        label = f"{result.label.upper():8} ", "yellow" if result.known else "bold red"
        yield Text.assemble(label, f"{result.case}   {phrases.measure(result)}".rstrip())
        yield f"         {phrases.detail(result)}"
    if len(notable) > MOST_CASES:
        yield f"and {len(notable) - MOST_CASES} more in report.md"
    if len(probe.results) == 1 and probe.results[0].outcome != "pass" and probe.results[0].log:
        yield _quoted(last_lines(probe.results[0].log))
    if rows := training.rows(probe.results):
        yield from [*_table([training.HEADER, *rows]), Text(training.LEGEND, "dim")]
    yield from phrases.skips(probe.results)
    yield Text(tally(probe.results), "bold red" if phrases.is_red(probe) else "bold green")


def _quoted(output: str) -> str:
    return textwrap.indent(output, "  | ", lambda line: True)
