"""Stacks that start from the user's own, which --from names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from importlib import metadata

from packaging.requirements import Requirement

from . import listed, lockfiles, pythons
from .builds import needs_torch
from .index import WELL_KNOWN
from .lab import Lab
from .lockfiles.listing import Listing
from .resolver import just_after, latest
from .stacks import Recipe, Stack, exact, name_of, unpinned
from .text import some


def stack(lab: Lab, needs: Sequence[str], *dates: datetime | None) -> Stack:
    """As listed. What it leaves open is as of its newest pin, or of a later one of the dates."""
    file = lab.options.origin
    assert file

    def recipe(python: str) -> Recipe:
        wanted = (*_wanted(lab, python), *needs)
        return Recipe(wanted, python, listed.date(lab, wanted, *dates))

    def on(python: str) -> Stack:
        listed.require_python(lab, file, lockfiles.read(file, python))
        return _movable(lab, listed.stack(lab, file, recipe(python)), needs)

    return lab.resolver.on_some_python(recipe(lab.supply.python or pythons.RUNNING).as_of, on)


def moved(lab: Lab, start: Stack, pin: str, as_of: datetime | None = None) -> Stack:
    """Other packages' caps on this one are overruled. Only what it requires itself moves too."""
    date, wanted = None, Requirement(pin)
    if not wanted.url:
        release = lab.index.newest(pin, as_of)
        pin, date = f"{unpinned(pin)}=={release.version}", just_after(release)
    others = [r for r in start.recipe.overrides if name_of(r) != name_of(pin)]
    start = replace(start, recipe=replace(start.recipe, overrides=(*others, pin)))
    return lab.resolver.swapped(start, pin, latest([start.recipe.as_of, date]))


def ranges(lab: Lab, python: str) -> list[str]:
    """Its requirements without their exact pins, so that a date can choose."""
    return [r if r in lab.options.extra else _loose(r) for r in _wanted(lab, python)]


def _wanted(lab: Lab, python: str) -> tuple[str, ...]:
    file = lab.options.origin
    assert file
    listing = lockfiles.read(file, python)
    if absent := [str(local.path) for local in listing.local if not local.path.exists()]:
        lab.report.note(f"Listed in {file}, but not on this machine: {some(absent)}")
    for requirement in _of_built_projects(lab, listing):
        if name_of(str(requirement)) not in listing.requirements:
            listing.add(requirement)
    return listed.wanted(lab, file, listing, listing.requirements if listing.installed else ())


def _of_built_projects(lab: Lab, listing: Listing) -> Iterator[Requirement]:
    """What a setup.py requires, only its wheel says."""
    projects = {project.path: project for project in lab.projects}
    for local in (local for local in listing.opaque if local.path in projects):
        if needs_torch(local.path):
            yield Requirement("torch")
            continue
        pythons.require(listing.python)
        bare = Stack(Recipe((), listing.python, None), {})
        wheel = lab.builds.project(projects[local.path], bare, list)
        for package in metadata.distributions(path=[str(wheel)]):
            for requirement in map(Requirement, package.requires or []):
                if any(listing.applies(requirement.marker, extra=e) for e in ["", *local.extras]):
                    yield requirement


def _movable(lab: Lab, stack: Stack, needs: Sequence[str]) -> Stack:
    """Its pins become preferences, which hold until a release requires otherwise."""
    own = [_loose(r) for r in stack.recipe.wanted if r not in (*lab.options.extra, *needs)]
    main = [r for r in own if name_of(r) in WELL_KNOWN]
    recipe = replace(
        stack.recipe,
        requirements=(*lab.options.extra, *needs, *main),
        lesser=tuple(r for r in own if r not in main),
    )
    return Stack(recipe, stack.versions, recipe.as_of)


def _loose(requirement: str) -> str:
    return unpinned(requirement) if exact(Requirement(requirement)) else requirement
