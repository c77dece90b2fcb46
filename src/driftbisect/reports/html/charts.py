"""Lays out line charts. The page's template draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from driftbisect.util.text import spread

WIDTH, HEIGHT = 520, 220
LEFT, RIGHT, TOP, BOTTOM = 52, 28, 10, 26
MOST_POINTS, MOST_LABELS, MOST_LEVELS = 400, 6, 6
# On a logarithmic axis, an error of zero is drawn here.
LEAST = 1e-9
Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    # None leaves a gap in the line.
    values: Sequence[float | None]
    # The CSS classes that give the line its look.
    style: str


@dataclass(frozen=True)
class Chart:
    title: str
    # Each line, with the points of its segments. Gaps lie between the segments.
    lines: list[tuple[Line, list[list[Point]]]]
    # The ticks of the x axis and of the y axis: a position and its text.
    labels: list[tuple[float, str]]
    levels: list[tuple[float, str]]


def chart(title: str, labels: Sequence[str], lines: Sequence[Line], log: bool = False) -> Chart:
    """Place the lines' values in the picture. `labels` names each position on the x axis."""

    def scale(value: float) -> float:
        return math.log10(max(value, LEAST)) if log else value

    known = [scale(value) for line in lines for value in line.values if value is not None]
    levels = _levels(min(known, default=0), max(known, default=1), log)

    def x(position: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * position / max(len(labels) - 1, 1), 1)

    def y(level: float) -> float:
        share = (level - levels[0]) / (levels[-1] - levels[0])
        return round(HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * share, 1)

    def segments(line: Line) -> list[list[Point]]:
        found: list[list[Point]] = [[]]
        for position in spread(range(len(line.values)), MOST_POINTS):
            value = line.values[position]
            if value is None:
                found.append([])
            else:
                found[-1].append((x(position), y(scale(value))))
        return [points for points in found if points]

    stride = math.ceil(len(labels) / MOST_LABELS)
    return Chart(
        title,
        [(line, segments(line)) for line in lines if line.values],
        [(x(n), labels[n]) for n in range(0, len(labels), stride)],
        [(y(level), f"1e{level:.0f}" if log else f"{level:.4g}") for level in levels],
    )


def _levels(low: float, high: float, whole: bool) -> list[float]:
    """Return two or more round numbers that span the range. With `whole`, they are integers."""
    least = (high - low or abs(high) or 1) / (MOST_LEVELS - 1)
    unit = 1 if whole else 10 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10, 100) if unit * factor >= least)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
