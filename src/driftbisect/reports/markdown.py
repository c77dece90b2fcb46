"""Renders the report as Markdown. Text from users and libraries is escaped, so it stays text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from driftbisect.model.finding import Finding
from driftbisect.model.report import Advisory, Probe, Report
from driftbisect.model.result import Result, tally
from driftbisect.reports import evidence, phrases, tables

MOST_ROWS = 50
_CUT = "Cut short here. The full report is in the run's report.md.\n"


def render(report: Report) -> str:
    """Return the text of report.md."""
    return "\n\n".join(filter(None, blocks(report))) + "\n"


def fitted(parts: Iterable[str], most_bytes: int) -> str:
    """Join blocks within a size limit. Long tables lose rows, so that what follows them stays."""
    kept: list[str] = []
    room = most_bytes - len(_CUT)
    for part in filter(None, parts):
        lines = part.split("\n")
        if part.startswith("|") and len(lines) > MOST_ROWS + 2:
            part = "\n".join(lines[: MOST_ROWS + 2]) + f"\n\nAnd {len(lines) - MOST_ROWS - 2} more."
        room -= len(part.encode()) + 2
        if room < 0:
            return "\n\n".join([*kept, _CUT])
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def blocks(report: Report) -> Iterator[str]:
    """Yield the report's headings, paragraphs and tables. Some may be empty."""
    yield f"# {text(report.title or report.command)}"
    yield text(report.setting)
    if report.error:
        yield "**Part of the answer is missing.**" if report.findings else "**No answer.**"
        yield fenced(report.error)
    for verdict in report.verdicts:
        cell = "" if verdict.name == report.title else f"{verdict.name}: "
        yield f"**{text(cell + verdict.text)}**"
        yield _bullets(evidence.lines(report, verdict))
        for heading, differences in phrases.by_kind(report.differences, verdict.name).items():
            rows = [[d.case, phrases.difference(d), phrases.cause(d.change)] for d in differences]
            yield table([[heading, "old to new", "detail"], *rows])
    yield _bullets(map(phrases.violation, report.violations))
    if report.grid:
        yield table(tables.scan(report.grid))
        yield fenced(tables.MARKS_LEGEND)
        yield table(tables.scan_key(report.grid))
    yield _bullets(evidence.costs_of_a_search(report))
    for finding in report.findings:
        yield from finding_blocks(finding)
    yield from _metrics(tables.runs_of_report(report))
    yield from advisory_blocks(report.advisories)
    for bug in report.mended:
        yield f"**Mended {text(bug.id)}:** {text(bug.summary)}"
    if altered := evidence.alterations(report):
        yield from (evidence.IN_MINIATURE, _bullets(altered))
    for note in report.notes:
        yield "\n- ".join(map(text, note.text.splitlines()))
        if note.output:
            yield fenced(note.output)
    for probe in report.answers:
        yield from _failures(probe)

    if report.command == "audit":
        return
    yield "## Probes"
    rows = [
        [p.name, p.python or "", str(p.attempt), p.problem or tally(p.results)]
        for p in report.probes
    ]
    yield table([["stack", "Python", "run", "results"], *rows])
    if used := phrases.adapters(result for probe in report.probes for result in probe.results):
        yield f"Active adapters: {text(used)}."


def finding_blocks(finding: Finding) -> Iterator[str]:
    """Yield the section that describes one finding."""
    yield f"## {text(phrases.headline(finding))}"
    yield text(phrases.scope(finding) + ".")
    runs = tables.runs_of_finding(finding)
    rows = [[c.after.case, phrases.movement(c), phrases.cause(c)] for c in finding.changes]
    yield table([["case", " to ".join(runs), "detail"], *rows])
    yield from _metrics(runs)
    caveats = phrases.caveats(finding)
    if finding.held:
        caveats.append(f"held still: {', '.join(finding.held)}")
    yield _bullets(caveats)
    if finding.reproduce:
        yield fenced(finding.reproduce)


def advisory_blocks(advisories: Iterable[Advisory]) -> Iterator[str]:
    for bug in advisories:
        yield f"**Known bug {text(bug.id)}:** {text(bug.summary)}"
        yield _bullets(phrases.about(bug))


def _metrics(runs: Mapping[str, Result]) -> Iterator[str]:
    for rows in tables.metrics(runs, MOST_ROWS):
        yield table(rows)


def _failures(probe: Probe) -> Iterator[str]:
    yield f"## {text(probe.label)}: {tally(probe.results)}"
    if probe.problem:
        yield fenced(probe.problem)
    if notable := phrases.notable(probe.results):
        rows = [[r.case, r.label, phrases.measure(r), phrases.detail(r)] for r in notable]
        yield table([["case", "outcome", "size", "detail"], *rows])
    yield _bullets(phrases.skips(probe.results))
    if training := tables.training(probe.results):
        yield table(training)
        yield tables.TRAINING_LEGEND


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)


def text(raw: str) -> str:
    """Escape text so that it fills one line, has no markup, and mentions nobody on GitHub."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~#$!]", r"\\\g<0>", " ".join(raw.split()))
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8203;", escaped)


def fenced(raw: str, language: str = "") -> str:
    """Put text in a code block, with a fence that is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", raw))])
    return f"{fence}{language}\n{raw}\n{fence}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Render a table whose first row is the header."""
    lines = [[text(cell) for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
