"""A scan's grid: a row for each release, and a column for cases that fare alike."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from driftbisect.model.report import Grid, Outcome
from driftbisect.util.text import some

MARKS = {"pass": ".", "mismatch": "X", "crash": "C", "hang": "H", "skip": "-", None: "?"}
LEGEND = ". pass   X mismatch   C crash   H hang   - skip   ? cannot be installed"


@dataclass(frozen=True)
class Column:
    cases: list[str]
    outcomes: tuple[Outcome | None, ...]

    @property
    def fails(self) -> bool:
        return any(outcome in ("mismatch", "crash", "hang") for outcome in self.outcomes)


def columns(grid: Grid) -> list[Column]:
    alike = defaultdict(list)
    for case, outcomes in grid.outcomes.items():
        alike[tuple(outcomes)].append(case)
    return sorted((Column(cases, row) for row, cases in alike.items()), key=lambda c: not c.fails)


def rows(grid: Grid) -> list[list[str]]:
    """The first is the header."""
    shown = columns(grid)
    return [
        ["release", *(str(number) for number, _ in enumerate(shown, start=1))],
        *([name, *(MARKS[c.outcomes[n]] for c in shown)] for n, name in enumerate(grid.releases)),
    ]


def key(grid: Grid) -> list[list[str]]:
    """For each column: its number, its cases and its stretches."""
    return [
        [str(number), some(column.cases, 2), _stretches(grid, column)]
        for number, column in enumerate(columns(grid), start=1)
    ]


def _stretches(grid: Grid, column: Column) -> str:
    parts = []
    for outcome, run in groupby(zip(column.outcomes, grid.releases, strict=True), lambda x: x[0]):
        releases = [release for _, release in run]
        span = " to ".join(dict.fromkeys([releases[0], releases[-1]]))
        parts.append(f"{outcome or 'untested'} {span}")
    return ", ".join(parts)
