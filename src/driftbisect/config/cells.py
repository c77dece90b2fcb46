"""Lists the cells of the matrix file, and selects among them by name.

A table [cells.NAME] with `versions` stands for one cell for each combination of those versions.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from driftbisect.config.matrix_file import Cell
from driftbisect.util.errors import UsageError, did_you_mean

# GitHub's limit on the jobs of one matrix.
MOST_CELLS = 256
# A table with more combinations is refused at once, whatever its `exclude` would leave.
MOST_BEFORE_EXCLUSIONS = 100_000


def select(declared: Mapping[str, Cell], names: Sequence[str] = ()) -> dict[str, Cell]:
    """Return the named cells, or all if none is named. A table's name selects all of its cells."""
    by_table = {name: dict(_expand(name, table)) for name, table in declared.items()}
    cells: dict[str, Cell] = {}
    for of_one_table in by_table.values():
        cells |= of_one_table
    if len(cells) > MOST_CELLS:
        raise _too_many(len(cells))
    if len(cells) < sum(map(len, by_table.values())):
        raise UsageError("A cell has the same name as a combination of another. Rename it.")
    if not cells:
        raise UsageError("The matrix file has no cells. Add a table such as [cells.latest].")

    chosen: dict[str, Cell] = {}
    for name in names:
        if by_table.get(name):
            chosen |= by_table[name]
        elif name in cells:
            chosen[name] = cells[name]
        else:
            hint = did_you_mean(name, {*by_table, *cells}) or f" There are: {', '.join(by_table)}."
            raise UsageError(f"There is no cell called {name}.{hint}")
    return chosen or cells


def _expand(name: str, cell: Cell) -> Iterator[tuple[str, Cell]]:
    """Yield a name and a cell for each combination, such as "nightly-torch-2.5.1"."""
    size = math.prod(map(len, cell.versions.values()))
    if size > MOST_BEFORE_EXCLUSIONS:
        raise _too_many(size)
    for values in itertools.product(*cell.versions.values()):
        choice = dict(zip(cell.versions, values, strict=True))
        # An exclusion may name only some of the packages.
        if any(excluded.items() <= choice.items() for excluded in cell.exclude):
            continue
        label, pins = name, []
        for package, version in choice.items():
            label += f"-{package}-{version}"
            pins.append(package if version == "latest" else f"{package}=={version}")
        yield label, cell.model_copy(update={"pins": pins + cell.pins})


def _too_many(size: int) -> UsageError:
    return UsageError(
        f"The matrix has {size} cells, and GitHub runs at most {MOST_CELLS} jobs in one matrix. "
        "List fewer versions, or exclude some combinations."
    )
