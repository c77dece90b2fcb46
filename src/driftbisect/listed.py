"""Turns what the user's file or environment lists into a stack."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from .errors import Unbuildable, UsageError
from .lab import Lab
from .lockfiles.listing import Listing
from .resolver import just_after, latest
from .stacks import Recipe, Stack, exact, name_of


def wanted(lab: Lab, file: Path, listing: Listing, optional: Collection[str]) -> tuple[str, ...]:
    """With --with in place of the file's own pins. An optional name may be missing on the index."""
    for constraint in listing.constraints:
        if name_of(str(constraint)) in listing.requirements:
            listing.add(constraint)
    held = {name_of(r) for r in lab.options.extra if Requirement(r).specifier or Requirement(r).url}
    own = {name: r for name, r in listing.requirements.items() if name not in held}
    with lab.progress.doing(f"looking up the packages of {file}"):
        lab.index.load(name for name, requirement in own.items() if not requirement.url)

    def available() -> Iterator[str]:
        for name, requirement in own.items():
            try:
                yield _available(lab, requirement)
            except UsageError as error:
                if name not in optional:
                    raise UsageError(f"{file}: {error}") from None
                lab.report.note(f"{requirement} is not on the index, so it is left out.")

    return (*lab.options.extra, "setuptools", *available())


def require_python(lab: Lab, file: Path, listing: Listing) -> None:
    if f"{listing.python}.99" not in listing.pythons and not lab.supply.python:
        raise Unbuildable(f"{file} is not for Python {listing.python}. Choose one with --python.")


def date(lab: Lab, requirements: Sequence[str], *others: datetime | None) -> datetime | None:
    """That of the newest pin, or one of the others. With neither, today's releases."""
    parsed = list(map(Requirement, requirements))
    asked = [r for r in parsed if not r.url and not lab.supply.lends(r.name, str(exact(r)))]
    newest = [just_after(lab.index.matching(str(requirement))[-1]) for requirement in asked]
    dates = [*others, *(time for r, time in zip(asked, newest, strict=True) if exact(r))]
    # An index that keeps no upload times has nothing as of any date.
    if not dates or None in newest:
        return None
    return latest([*dates, *(lab.resolver.first_met(str(requirement)) for requirement in asked)])


def stack(lab: Lab, file: Path, recipe: Recipe) -> Stack:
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
