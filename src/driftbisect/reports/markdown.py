"""report.md. Text from users and from libraries is escaped, so it stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from driftbisect.model.report import Finding, Probe, Report, Series, tally
from driftbisect.reports import grid, phrases, series, training

MOST_ROWS = 50
_CUT = "Cut short here. The run's report.md is whole.\n"


def render(report: Report) -> str:
    return "\n\n".join(filter(None, blocks(report))) + "\n"


def fitted(parts: Iterable[str], most_bytes: int) -> str:
    """Within a size limit of GitHub's. Long tables lose rows, so that what follows them stays."""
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
    yield f"# {text(report.title or report.command)}"
    yield text(report.setting)
    if report.error:
        yield "**Part of the answer is missing.**" if report.findings else "**No answer.**"
        yield fenced(report.error)
    if report.grid:
        header, *releases = grid.rows(report.grid)
        yield table(header, releases)
        yield fenced(grid.LEGEND)
        yield table(["column", "cases", "stretches"], grid.key(report.grid))
    for finding in report.findings:
        yield from finding_blocks(finding)
    yield from _series(series.of_report(report))
    for note in report.notes:
        yield "\n- ".join(map(text, note.text.splitlines()))
        yield note.output and fenced(note.output)
    for probe in report.answers:
        yield from _failures(probe)

    yield "## Probes"
    rows = [
        [p.name, p.python or "", str(p.attempt), p.problem or tally(p.results)]
        for p in report.probes
    ]
    yield table(["stack", "Python", "run", "results"], rows)
    if used := phrases.adapters(result for probe in report.probes for result in probe.results):
        yield f"Active adapters: {text(used)}."


def finding_blocks(finding: Finding) -> Iterator[str]:
    yield f"## {text(phrases.headline(finding))}"
    yield text(phrases.scope(finding) + ".")
    rows = [[c.after.case, phrases.movement(c), phrases.cause(c)] for c in finding.changes]
    yield table(["case", f"{finding.before} to {finding.after}", "failure"], rows)
    yield from _series(series.of_finding(finding))
    held = [f"held still: {', '.join(finding.held)}"] if finding.held else []
    yield "\n".join(f"- {text(line)}" for line in phrases.caveats(finding) + held)
    yield fenced(finding.reproduce)


def _series(stacks: dict[str, Series]) -> Iterator[str]:
    return (table(header, rows) for header, *rows in series.tables(stacks, MOST_ROWS))


def _failures(probe: Probe) -> Iterator[str]:
    yield f"## {text(probe.label)}: {tally(probe.results)}"
    yield fenced(probe.problem) if probe.problem else ""
    notable = phrases.notable(probe.results)
    rows = [[r.case, r.label, phrases.measure(r), phrases.detail(r)] for r in notable]
    yield table(["case", "outcome", "size", "detail"], rows) if rows else ""
    yield "\n".join(f"- {text(line)}" for line in phrases.skips(probe.results))
    if rows := training.rows(probe.results):
        yield from [table(training.HEADER, rows), training.LEGEND]


def text(raw: str) -> str:
    """On one line, with no markup, and mentioning no person and no issue on GitHub."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~#$!]", r"\\\g<0>", " ".join(raw.split()))
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8203;", escaped)


def fenced(raw: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", raw))])
    return f"{fence}\n{raw}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
