"""Lays out the gaps between two traced runs: a row for each module, and a column for each phase."""

import math
from dataclasses import dataclass
from typing import get_args

from driftbisect.model.divergence import Cell, Divergence, Phase

COLUMN, ROW, TOP, CHARACTER = 56, 16, 36, 6.2
# A gap of 1 gets the full colour, and one this many powers of ten smaller gets the faintest.
DECADES = 5
NO_MODULE = "whole model"


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    anchor: str
    text: str


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    style: str
    opacity: float
    title: str


@dataclass(frozen=True)
class HeatMap:
    width: float
    height: float
    labels: list[Label]
    boxes: list[Box]
    box_width: int = COLUMN - 2
    box_height: int = ROW - 2


def of(divergence: Divergence) -> HeatMap:
    cells, phases = divergence.cells, get_args(Phase)
    # In the order in which the modules run.
    in_order = sorted(cells, key=lambda cell: (bool(cell.module), cell.phase != "forward"))
    modules = list(dict.fromkeys(cell.module for cell in in_order))
    columns = sorted({(cell.step, phases.index(cell.phase)) for cell in cells})
    left = round(CHARACTER * max(len(module or NO_MODULE) for module in modules)) + 8

    labels = [
        Label(left - 8, TOP + ROW * n + 11, "end", m or NO_MODULE) for n, m in enumerate(modules)
    ]
    for number, (step, phase) in enumerate(columns):
        x = left + COLUMN * number
        labels.append(Label(x + COLUMN / 2, TOP - 6, "middle", phases[phase]))
        if number == 0 or columns[number - 1][0] != step:
            labels.append(Label(x, 12, "start", f"step {step}"))

    first = _first(divergence)
    boxes = []
    for cell in cells:
        x = left + COLUMN * columns.index((cell.step, phases.index(cell.phase)))
        style = ("bad" if cell.over_limit else "pass") + (" first" if cell is first else "")
        size = "differs" if cell.size is None else f"{cell.size:.1e}"
        title = f"{cell.module or NO_MODULE}, step {cell.step}, {cell.phase}: {size}"
        boxes.append(Box(x, TOP + ROW * modules.index(cell.module), style, _opacity(cell), title))
    return HeatMap(left + COLUMN * len(columns), TOP + ROW * len(modules), labels, boxes)


def _first(divergence: Divergence) -> Cell | None:
    """Return the cell of the module in which the runs part, or of its nearest parent."""
    module = f"{divergence.module or ''}."
    around = [
        cell
        for cell in divergence.cells
        if (cell.step, cell.phase) == (divergence.step, divergence.phase)
        and (not cell.module or module.startswith(f"{cell.module}."))
    ]
    return max(around, key=lambda cell: len(cell.module), default=None)


def _opacity(cell: Cell) -> float:
    if not cell.over_limit:
        return 0.2
    decades_below_one = -math.log10(cell.size) if cell.size else 0.0
    return round(min(1.0, max(0.3, 1 - decades_below_one / DECADES)), 2)
