"""The answer as plain lines, ready to paste into an upstream issue."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ..model import Finding, Probe, Report
from ..text import last_lines
from . import words

MOST_CASES, MOST_CAUSES = 12, 2
_COLOURS = {"regression": "bold red", "fix": "bold green", "change": "bold yellow"}
Line = str | Text


def show(report: Report) -> None:
    console = Console(soft_wrap=True)
    for line in _lines(report):
        console.print(Text(line) if isinstance(line, str) else line)


def _lines(report: Report) -> Iterator[Line]:
    yield ""
    yield Text.assemble((report.title, "bold"), "   ", report.setting)
    for finding in report.findings:
        yield from _finding(finding)
    if report.command == "check":
        for probe in report.probes:
            yield from _probe(probe)
    for note in report.notes:
        yield ""
        yield note.text
        if note.output:
            yield _quoted(note.output)


def _finding(finding: Finding) -> Iterator[Line]:
    yield ""
    headline = words.headline(finding), _COLOURS[finding.kind]
    yield Text.assemble(headline, "   ", words.scope(finding))
    shown = finding.changes[:MOST_CASES]
    width = max(len(change.after.case) for change in shown)
    for change in shown:
        yield f"  {change.after.case:{width}}   {words.movement(change)}"
    if len(finding.changes) > len(shown):
        yield f"  and {len(finding.changes) - len(shown)} more in report.md"
    for cause in list(dict.fromkeys(map(words.cause, shown)))[:MOST_CAUSES]:
        yield f"  failure: {cause}"
    for caveat in words.caveats(finding):
        yield f"  {caveat}"
    yield f"  reproduce: {finding.reproduce}"


def _probe(probe: Probe) -> Iterator[Line]:
    failures = [result for result in probe.results if result.failed]
    yield ""
    for result in failures[:MOST_CASES]:
        outcome = f"{result.outcome.upper():9}", "bold red"
        yield Text.assemble(outcome, f"{result.case}   {words.measure(result)}".rstrip())
        yield f"         {result.message}"
    if len(failures) > MOST_CASES:
        yield f"and {len(failures) - MOST_CASES} more in report.md"
    if len(probe.results) == 1 and probe.results[0].outcome != "pass" and probe.results[0].log:
        yield _quoted(last_lines(probe.results[0].log))
    yield from words.skips(probe.results)
    yield Text(words.tally(probe.results), "bold red" if failures else "bold green")


def _quoted(output: str) -> str:
    return textwrap.indent(output, "  | ", lambda line: True)
