"""The two stacks that `blame` compares, each given by a file or a date."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from . import lockfiles
from .errors import Unbuildable, UsageError
from .isolation import Pair
from .lab import Lab
from .lockfiles.listing import exact
from .resolver import just_after, latest
from .stacks import Recipe, Stack, name_of
from .text import some

Side = Path | datetime


def stacks(lab: Lab, sides: tuple[Side, Side], needs: Sequence[str]) -> Pair:
    """On one Python. What neither file lists is the same in both, where it can be."""
    lab.index.require(lab.options.extra)
    files = [side for side in sides if isinstance(side, Path)]

    def date(side: Side, python: str) -> datetime | None:
        return _date(lab, _wanted(lab, side, files, python)) if isinstance(side, Path) else side

    def one(side: Side, python: str, prefer: tuple[str, ...] = ()) -> Stack:
        if isinstance(side, datetime):
            return lab.resolver.dated([*lab.options.extra, *needs], side, python)
        if f"{python}.99" not in lockfiles.read(side, python).pythons and not lab.supply.python:
            raise Unbuildable(f"{side} is not for Python {python}. Choose one with --python.")
        wanted = _wanted(lab, side, files, python)
        return _as_listed(lab, side, Recipe(wanted, python, _date(lab, wanted), prefer))

    def both(python: str) -> Pair:
        good = one(sides[0], python)
        return good, one(sides[1], python, good.pins)

    running = lab.supply.python or f"3.{sys.version_info.minor}"
    return lab.resolver.on_some_python(date(sides[0], running), both)


def _wanted(lab: Lab, file: Path, files: Sequence[Path], python: str) -> tuple[str, ...]:
    listing = lockfiles.read(file, python)
    others = [lockfiles.read(other, python).requirements for other in files]
    if listing.local:
        lab.report.note(
            f"Local to {file}, and so not installed: {some(sorted(set(listing.local)))}"
        )
    for constraint in listing.constraints:
        if name_of(str(constraint)) in listing.requirements:
            listing.add(constraint)
    pinned = [name for name, r in listing.requirements.items() if not r.url]
    with lab.progress.doing(f"looking up the packages of {file}"):
        lab.index.load(pinned)

    wanted = [*lab.options.extra, "setuptools"]
    for name, requirement in listing.requirements.items():
        if any(name_of(r) == name and r.lower() != name for r in lab.options.extra):
            continue
        try:
            wanted.append(_available(lab, requirement))
        except UsageError as error:
            if len(files) < 2 or any(other.get(name) != requirement for other in others):
                raise UsageError(f"{file}: {error}") from None
            lab.report.note(
                f"{requirement} is in both files but not on the index, so it is left out."
            )
    return tuple(wanted)


def _available(lab: Lab, requirement: Requirement) -> str:
    """A build such as +cu121 is on its maker's own index, which uv may not be set to use."""
    version = exact(requirement)
    if requirement.url or (version and lab.supply.lends(requirement.name, str(version))):
        return str(requirement)
    if (
        version
        and version.local
        and version not in [r.version for r in lab.index.releases(requirement.name)]
    ):
        plain = Requirement(str(requirement))
        plain.specifier = SpecifierSet(f"=={version.public}")
        lab.index.require([str(plain)])
        lab.report.note(f"{requirement} is not on the index, so {plain} stands in for it.")
        return str(plain)
    lab.index.require([str(requirement)])
    return str(requirement)


def _date(lab: Lab, wanted: Sequence[str]) -> datetime | None:
    """That of the newest pin. A file with no pin means today's releases."""
    parsed = list(map(Requirement, wanted))
    asked = [r for r in parsed if not r.url and not lab.supply.lends(r.name, str(exact(r)))]
    pins = [just_after(lab.index.matching(str(r))[-1]) for r in asked if exact(r)]
    return latest([*pins, *(lab.resolver.first_met(str(r)) for r in asked)]) if pins else None


def _as_listed(lab: Lab, file: Path, recipe: Recipe) -> Stack:
    """pip installs what other packages object to, so real freezes often do not resolve."""
    try:
        return lab.resolver.resolve(recipe)
    except Unbuildable as conflict:
        pins = tuple(r for r in recipe.requirements if exact(Requirement(r)) or Requirement(r).url)
        try:
            stack = lab.resolver.resolve(replace(recipe, overrides=pins))
        except Unbuildable:
            raise Unbuildable(f"{file} cannot be installed.\n{conflict}") from None
        lab.report.note(f"The pins of {file} conflict. They are installed as they are written.")
        return stack
