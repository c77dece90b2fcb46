"""The two stacks that `blame` compares, each given by a file or a date."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from . import listed, lockfiles, origins, pythons
from .isolation import Pair
from .lab import Lab
from .stacks import Recipe, Stack
from .text import some

Side = Path | datetime


def stacks(lab: Lab, sides: tuple[Side, Side], needs: Sequence[str]) -> Pair:
    """On one Python. What neither file lists is the same in both, where it can be."""
    lab.index.require(lab.options.extra)

    def one(side: Side, python: str, prefer: tuple[str, ...] = ()) -> Stack:
        if isinstance(side, Path):
            listed.require_python(lab, side, lockfiles.read(side, python))
            return listed.stack(lab, side, _recipe(lab, side, sides, python, prefer))
        own = origins.ranges(lab, python) if lab.options.origin else lab.options.extra
        return lab.resolver.dated([*own, *needs], side, python)

    def both(python: str) -> Pair:
        good = one(sides[0], python)
        return good, one(sides[1], python, good.pins)

    first, python = sides[0], lab.supply.python or pythons.RUNNING
    date = _recipe(lab, first, sides, python).as_of if isinstance(first, Path) else first
    return lab.resolver.on_some_python(date, both)


def _recipe(
    lab: Lab,
    file: Path,
    sides: Sequence[Side],
    python: str,
    prefer: tuple[str, ...] = (),
) -> Recipe:
    listing = lockfiles.read(file, python)
    if listing.local and not lab.options.origin:
        names = some(sorted(local.path.name for local in listing.local))
        lab.report.note(f"Local to {file}, and installed only with --from: {names}")
    # What both have alike is no suspect, so the search can go on without it.
    others = [lockfiles.read(s, python) for s in sides if isinstance(s, Path) and s != file]
    alike = [
        name
        for name, requirement in listing.requirements.items()
        if listing.installed or any(other.requirements.get(name) == requirement for other in others)
    ]
    wanted = listed.wanted(lab, file, listing, alike)
    return Recipe(wanted, python, listed.date(lab, wanted), prefer)
