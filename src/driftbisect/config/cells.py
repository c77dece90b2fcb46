"""Expands the matrix file's products into single cells, and selects among them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from driftbisect.config.matrix_file import Cell
from driftbisect.util.errors import UsageError, did_you_mean

MOST_CELLS = 256
MOST_BEFORE_EXCLUSIONS = 100_000


def select(declared: Mapping[str, Cell], names: Sequence[str] = ()) -> dict[str, Cell]:
    """All cells, or those named. A product's name stands for all of its combinations."""
    families = {name: dict(_expand(name, cell)) for name, cell in declared.items()}
    cells = {name: cell for family in families.values() for name, cell in family.items()}
    if len(cells) > MOST_CELLS:
        raise _too_many(len(cells))
    if len(cells) < sum(map(len, families.values())):
        raise UsageError("A cell has the same name as a combination of another. Rename it.")
    if not cells:
        raise UsageError("The matrix file has no cells. Add a table such as [cells.latest].")

    chosen: dict[str, Cell] = {}
    for name in names:
        if name not in cells and not families.get(name):
            hint = did_you_mean(name, {*families, *cells}) or f" There are: {', '.join(families)}."
            raise UsageError(f"There is no cell called {name}.{hint}")
        chosen |= families.get(name) or {name: cells[name]}
    return chosen or cells


def _expand(name: str, cell: Cell) -> Iterator[tuple[str, Cell]]:
    size = math.prod(map(len, cell.versions.values()))
    if size > MOST_BEFORE_EXCLUSIONS:
        raise _too_many(size)
    for values in itertools.product(*cell.versions.values()):
        choice = dict(zip(cell.versions, values, strict=True))
        if not any(excluded.items() <= choice.items() for excluded in cell.exclude):
            pins = [
                p if version == "latest" else f"{p}=={version}" for p, version in choice.items()
            ]
            label = "-".join([name, *itertools.chain(*choice.items())])
            yield label, cell.model_copy(update={"pins": pins + cell.pins})


def _too_many(size: int) -> UsageError:
    return UsageError(
        f"The matrix has {size} cells, and GitHub runs at most {MOST_CELLS} jobs in one matrix. "
        "List fewer versions, or exclude some combinations."
    )
