"""Prints the answer on standard output, as lines that can be pasted into an upstream issue."""

import textwrap
from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.text import Text

from driftbisect.model.finding import Change, Finding
from driftbisect.model.report import Difference, Grid, Probe, Report, Verdict
from driftbisect.model.result import Result, tally
from driftbisect.reports import evidence, phrases, tables
from driftbisect.util import progress
from driftbisect.util.text import last_lines

MOST_CASES, MOST_CAUSES, MOST_VALUES = 12, 2, 6
_COLOURS = {"regression": "bold red", "fix": "bold green", "change": "bold yellow"}
Line = str | Text


def show(report: Report) -> None:
    console = Console(soft_wrap=True)
    for line in _lines(report):
        console.print(Text(line) if isinstance(line, str) else line)


def announce(finding: Finding) -> None:
    """Print a finding at once, among the lines of progress. The answer gives it again, in full."""
    for line in [_headline(finding), *_changes(finding.changes)]:
        progress.say(line)


def _lines(report: Report) -> Iterator[Line]:
    has_one_verdict = report.command in ("compare", "audit")
    if has_one_verdict:
        yield from map(_verdict, report.verdicts)
    yield ""
    yield Text.assemble((report.title, "bold"), "   ", report.setting)
    for verdict in report.verdicts:
        if not has_one_verdict:
            yield ""
            yield Text(verdict.name, "bold")
            yield _verdict(verdict)
        yield from evidence.lines(report, verdict)
        yield from _differences(phrases.by_kind(report.differences, verdict.name))
    if not report.findings:
        traced = [found.change for found in report.differences if found.change.after.extent]
        yield from (f"  {phrases.cause(change)}" for change in traced[:1])
    for violation in report.violations:
        yield ""
        yield Text(phrases.violation(violation), "red")
    if report.grid:
        yield from _scan(report.grid)
    if measured := evidence.costs_of_a_search(report):
        yield from ["", *measured]
    for finding in report.findings:
        yield from _finding(finding)
    for probe in report.answers:
        yield ""
        if len(report.answers) > 1 or report.command == "matrix":
            yield Text(probe.label, "bold")
        if probe.problem:
            yield _quoted(probe.problem)
        else:
            yield from _probe(probe)
    yield from _metrics(tables.runs_of_report(report))
    for bug in report.advisories:
        yield ""
        yield Text.assemble((f"KNOWN BUG {bug.id}", "bold yellow"), "   ", bug.summary)
        yield from (f"  {line}" for line in phrases.about(bug))
    for bug in report.mended:
        yield ""
        yield Text.assemble((f"MENDED {bug.id}", "bold green"), "   ", bug.summary)
    if altered := evidence.alterations(report):
        yield from ["", evidence.IN_MINIATURE, *(f"  {line}" for line in altered)]
    for note in report.notes:
        yield ""
        yield note.text
        if note.output:
            yield _quoted(note.output)


def _verdict(verdict: Verdict) -> Line:
    colour = "red" if verdict.judged else "yellow"
    return Text(verdict.text, f"bold {'green' if verdict.safe else colour}")


def _differences(groups: Mapping[str, list[Difference]]) -> Iterator[Line]:
    for heading, differences in groups.items():
        yield ""
        yield Text(heading, "bold")
        yield from _cases({found.case: phrases.difference(found) for found in differences})


def _cases(details: Mapping[str, str]) -> Iterator[Line]:
    """List the first cases, each with a detail in a second column."""
    shown = list(details)[:MOST_CASES]
    width = max(map(len, shown))
    for case in shown:
        yield f"  {case:{width}}   {details[case]}"
    if len(details) > len(shown):
        yield f"  and {len(details) - len(shown)} more in report.md"


def _scan(grid: Grid) -> Iterator[Line]:
    rows = tables.scan(grid)
    width = max(len(row[0]) for row in rows)
    yield ""
    for name, *marks in rows:
        line = Text(f"{name:{width}} " + "".join(f"{mark:>3}" for mark in marks))
        line.highlight_regex(r"(?<= )[XCH]\b", "bold red")
        yield line
    yield Text(tables.MARKS_LEGEND, "dim")
    yield ""
    for number, cases, outcomes in tables.scan_key(grid)[1:]:
        yield f"{number:>2}  {cases}\n    {outcomes}"


def _changes(changes: list[Change]) -> Iterator[Line]:
    if changes[0].cost:
        yield from _cases({change.after.case: phrases.cause(change) for change in changes})
        return
    yield from _cases({change.after.case: phrases.movement(change) for change in changes})
    causes = {phrases.cause(change): change for change in changes}
    for cause, change in list(causes.items())[:MOST_CAUSES]:
        yield f"  {'change' if change.distance else 'failure'}: {cause}"


def _headline(finding: Finding) -> Line:
    headline = phrases.headline(finding), _COLOURS[finding.kind]
    return Text.assemble(headline, "   ", phrases.scope(finding))


def _finding(finding: Finding) -> Iterator[Line]:
    yield ""
    yield _headline(finding)
    yield from _changes(finding.changes)
    yield from _metrics(tables.runs_of_finding(finding))
    for caveat in phrases.caveats(finding):
        yield f"  {caveat}"
    if finding.reproduce:
        yield f"  reproduce: {finding.reproduce}"
    if finding.script:
        yield f"  stand-alone script, for uv run: {finding.script}"
    if finding.issue_file and finding.kind != "fix":
        yield f"  to report it, paste {finding.issue_file}"


def _metrics(runs: Mapping[str, Result]) -> Iterator[Line]:
    for table in tables.metrics(runs, MOST_VALUES):
        yield from _table(table)


def _table(rows: tables.Table) -> Iterator[Line]:
    """Align the columns to the right, and print the header in bold."""
    widths = [max(10, *map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        yield Text("  " + "  ".join(cells), "bold" if number == 0 else "")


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
    if training := tables.training(probe.results):
        yield from _table(training)
        yield Text(tables.TRAINING_LEGEND, "dim")
    yield from phrases.skips(probe.results)
    yield Text(tally(probe.results), "bold red" if phrases.is_red(probe) else "bold green")


def _quoted(output: str) -> str:
    """Mark each line of another program's output with a bar, also the empty ones."""
    return textwrap.indent(output, "  | ", lambda line: True)
