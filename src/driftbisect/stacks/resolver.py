"""Turns requirements and a date into a stack."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.cache.store import Store
from driftbisect.environments.venvs import Environments
from driftbisect.machine.hardware import Hardware
from driftbisect.model.release import Release, just_after, latest
from driftbisect.model.stack import Recipe, Stack, is_url, name_of, unpinned
from driftbisect.packages import pythons, uv
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks import cuda_support
from driftbisect.util import progress
from driftbisect.util.errors import Unbuildable
from driftbisect.util.paths import digest

T = TypeVar("T")
_BUILD_TOOLS = ("torch", "setuptools", "numpy", "packaging")


class Resolver:
    def __init__(
        self,
        sources: PackageSources,
        hardware: Hardware,
        environments: Environments,
        store: Store,
    ) -> None:
        self._sources = sources
        self._index = sources.index
        self._hardware = hardware
        self._environments = environments
        self._store = store

    def on_some_python(self, as_of: datetime | None, attempt: Callable[[str], T]) -> T:
        """Make the attempt with the chosen Python, or else with each that suits the date."""
        chosen, failures = self._sources.python, []
        if chosen and not self._sources.host:
            pythons.require(chosen)
        for python in [chosen] if chosen else pythons.suited(as_of):
            try:
                return attempt(python)
            except Unbuildable as failure:
                failures.append(failure)
        raise failures[0]

    def dated(self, requirements: Sequence[str], as_of: datetime | None, python: str) -> Stack:
        """The stack of that date, or else with the nearest torch that this machine can run."""
        stack = self._dated(requirements, as_of, python)
        try:
            return self._fitting(stack)
        except cuda_support.Misfit as misfit:
            for release in self._other_torches(stack, older=misfit.too_new):
                with contextlib.suppress(Unbuildable):
                    moved = self.moved(stack, release)
                    progress.say(f"{misfit.fact}, so torch {release.version} is used.")
                    return moved
            raise

    def _fitting(self, stack: Stack) -> Stack:
        if not self._sources.host:
            cuda_support.require(stack.versions, self._hardware)
        return stack

    def _other_torches(self, stack: Stack, older: bool) -> list[Release]:
        """Those that the user's own requirements allow, nearest first."""
        asked = [r for r in stack.recipe.requirements if name_of(r) == "torch"]
        allowed = set.intersection(*(set(self._index.matching(r)) for r in ["torch", *asked]))
        own = Version(stack.versions["torch"])
        others = [r for r in allowed if (r.version < own if older else r.version > own)]
        return sorted(others, key=lambda release: release.version, reverse=older)

    def _dated(self, requirements: Sequence[str], as_of: datetime | None, python: str) -> Stack:
        """A pin from later moves only what it requires."""
        cutoffs = {r: latest([as_of, self.first_met(r)]) for r in requirements}
        early = tuple(r for r in requirements if cutoffs[r] == as_of)
        late = tuple(unpinned(r) for r in requirements if r not in early)
        if not late:
            return replace(self.resolve(Recipe(early, python, as_of)), date=as_of)
        try:
            held = self.resolve(Recipe(early + late, python, as_of))
        except Unbuildable:  # a package that did not exist yet
            held = self.resolve(Recipe(early, python, as_of))
        recipe = Recipe(tuple(requirements), python, latest(cutoffs.values()), held.pins)
        return replace(self.resolve(recipe), date=as_of)

    def moved(self, stack: Stack, release: Release) -> Stack:
        """The same stack with another release of one package, and what that release forces."""
        return self.swapped(stack, release.pin, latest([stack.recipe.as_of, just_after(release)]))

    def swapped(self, stack: Stack, pin: str, as_of: datetime | None) -> Stack:
        old, name = stack.recipe, name_of(pin)

        def freed(requirements: Sequence[str]) -> tuple[str, ...]:
            return tuple(unpinned(r) if name_of(r) == name else r for r in requirements)

        overrides = tuple(pin if name_of(r) == name else r for r in old.overrides)
        wanted = (*freed(old.requirements), pin)
        recipe = Recipe(wanted, stack.python, as_of, stack.pins, freed(old.lesser), overrides)
        return self._fitting(replace(self.resolve(recipe), date=stack.date))

    def brings(self, requirements: Sequence[str], release: Release) -> bool:
        """Whether the requirements pulled in that package, as of that release."""
        date = just_after(release)
        stack = self.on_some_python(date, lambda python: self.dated(requirements, date, python))
        return release.package in stack.versions

    def first_met(self, requirement: str) -> datetime | None:
        """The first cutoff at which a requirement can be met. A bare name is met at any."""
        parsed = Requirement(requirement)
        if parsed.url:
            return None
        if not parsed.specifier:
            return datetime.min.replace(tzinfo=timezone.utc)
        cutoffs = [just_after(release) for release in self._index.matching(requirement)]
        return min(filter(None, cutoffs), default=None)

    def resolve(self, recipe: Recipe) -> Stack:
        self._sources.require(recipe.wanted)
        key = digest(self._sources.identity, recipe.wanted, self._sources.terms(recipe))
        versions = self._store.versions(key)
        if versions is None:
            with progress.doing(f"resolving for Python {recipe.python}"):
                versions = self._ask_uv(recipe)
            # Wheels come and go in a wheelhouse.
            if _settled(recipe) and not self._sources.wheelhouse:
                self._store.put_versions(key, versions)
        return Stack(recipe, versions)

    def _ask_uv(self, recipe: Recipe) -> dict[str, str]:
        def resolve(recipe: Recipe, *build_with: Path) -> dict[str, str]:
            terms = self._sources.terms(recipe)
            return self._sources.plain(uv.resolve(recipe.wanted, terms, build_with))

        try:
            return resolve(recipe)
        except uv.BuildFailed as failure:
            for helpers in _helpers(recipe, failure):
                with contextlib.suppress(Unbuildable):
                    stack = Stack(helpers, resolve(helpers)).without(failure.package)
                    return resolve(recipe, *self._environments.base(stack).sites)
            raise


def _helpers(recipe: Recipe, failure: uv.BuildFailed) -> Iterator[Recipe]:
    """Some source releases cannot even list their requirements until those are installed. A
    neighbouring release says what they are likely to be. Extensions need torch."""
    name = failure.package
    if not is_url(failure.version):
        others = [unpinned(r) if name_of(r) == name else r for r in recipe.wanted]
        yield replace(recipe, requirements=(*others, f"{name}!={failure.version}"), lesser=())
    if "torch" in str(failure):
        held = [r for r in recipe.wanted if name_of(r) in _BUILD_TOOLS]
        yield replace(recipe, requirements=(*_BUILD_TOOLS, *held), lesser=())


def _settled(recipe: Recipe) -> bool:
    """Whether resolving it tomorrow would give the same stack."""
    moving = any(Requirement(requirement).url for requirement in recipe.wanted)
    return bool(recipe.as_of and recipe.as_of < datetime.now(timezone.utc) and not moving)
