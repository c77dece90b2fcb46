"""Says what a verdict rests on: what ran, what was not judged, and what was shrunk."""

from collections import defaultdict

from driftbisect.model.cost import Cost
from driftbisect.model.report import Coverage, Report, Verdict
from driftbisect.reports import costs
from driftbisect.util.text import count, some

MOST_PACKAGES = 30
IN_MINIATURE = "Changed in the job, to run it in miniature:"
_ALTERED = {
    "ranks": "Ranks",
    "model": "Models",
    "data": "Data",
    "training": "Training",
    "output": "Logs and saves",
    "gave way": "Gave way on the CPU, and so not tested",
}


def lines(report: Report, verdict: Verdict) -> list[str]:
    """Return a line for each status of a package, and for each reason not to judge a case."""
    packages, cases = defaultdict(list), defaultdict(list)
    for entry in report.coverage:
        if entry.comparison == verdict.name:
            packages[status(entry)].append(entry.package)
    for found in report.not_judged:
        if found.comparison == verdict.name:
            cases[found.reason].append(found.case)
    noun, most = ("package", MOST_PACKAGES) if report.command == "audit" else ("case", 4)
    return [
        *(f"{what}: {some(packages[what], MOST_PACKAGES)}" for what in sorted(packages)),
        *(line for cost in _costs(report, verdict.name) for line in costs.lines(cost)),
        *(
            f"Not judged: {count(len(own), noun)} {why}: {some(own, most)}"
            for why, own in cases.items()
        ),
    ]


def costs_of_a_search(report: Report) -> list[str]:
    """Return the lines for the costs that belong to no verdict, each with the stacks' names."""
    return [
        line if position else f"{cost.before.name} -> {cost.after.name}: {line}"
        for cost in _costs(report, None)
        for position, line in enumerate(costs.lines(cost))
    ]


def _costs(report: Report, comparison: str | None) -> list[Cost]:
    """Leave out those that a finding shows."""
    shown = [cost for finding in report.findings for cost in finding.costs]
    return [cost for cost in report.costs if cost.comparison == comparison and cost not in shown]


def alterations(report: Report) -> list[str]:
    """Return a line for each kind of thing that was changed to run the job in miniature."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for one in report.alterations:
        by_kind[one.kind].append(f"{one.name} {one.before} -> {one.after}")
    return [
        f"{title}: {'; '.join(by_kind[kind])}" for kind, title in _ALTERED.items() if by_kind[kind]
    ]


def status(entry: Coverage) -> str:
    if entry.exercised:
        return "Changed and run"
    if entry.exercised_in:
        return f"Changed, and run in the cell {entry.exercised_in}"
    if entry.untested:
        return "Changed and not run"
    if not entry.computes:
        return "Changed and not run, but not a package that computes"
    if entry.waived:
        return "Changed and not run, but waived"
    return f"Changed and not run, but GPU libraries that come with {entry.part_of}"
