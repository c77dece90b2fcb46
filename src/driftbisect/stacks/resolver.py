"""Turns requirements and a date into a stack."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.cache.store import Store
from driftbisect.environments.venvs import Environments
from driftbisect.machine.hardware import Hardware
from driftbisect.model.release import Release, just_after, latest
from driftbisect.model.stack import ANY, Recipe, Stack, exact, is_url, name_of, unpinned
from driftbisect.packages import pythons, uv
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks import cuda_support
from driftbisect.util import progress
from driftbisect.util.errors import Unbuildable, UsageError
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
        self.sources = sources
        self.hardware = hardware
        self._environments = environments
        self._store = store
        self._resolved: dict[str, Stack] = {}
        self._named: dict[str, str] = {}

    def using(self, sources: PackageSources) -> "Resolver":
        """Return a resolver like this one that takes its packages from other sources."""
        other = copy.copy(self)
        other.sources = sources
        return other

    def named(self, addresses: Sequence[str], python: str) -> list[str]:
        """Return a requirement, NAME @ URL, for each address of a repository or an archive."""
        for address in addresses:
            if address not in self._named:
                if not self.sources.host:
                    pythons.require(python)
                options = self.sources.uv_options(Recipe((), python, None))
                with progress.doing(f"fetching {address}"):
                    try:
                        found = uv.resolve([address], options, dependencies=False).versions
                    except Unbuildable as error:
                        advice = "Write the line as NAME @ URL."
                        raise UsageError(f"{address} names no package. {advice}\n{error}") from None
                self._named[address] = Stack(Recipe((), python, None), found).pins[0]
        return [self._named[address] for address in addresses]

    def on_some_python(
        self,
        as_of: datetime | None,
        attempt: Callable[[str], T],
        allows: Callable[[str], bool] = bool,
    ) -> T:
        """Make the attempt with the chosen Python, or else with each that `allows` accepts."""
        chosen = self.sources.python
        if chosen and (self.sources.forced_python or allows(chosen)):
            return attempt(chosen if self.sources.host else pythons.require(chosen))
        return pythons.on_some(as_of, attempt, allows)

    def dated(self, requirements: Sequence[str], as_of: datetime | None, python: str) -> Stack:
        """Return the stack of that date, with the nearest torch that this machine can run."""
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
        """Return the stack, unless this machine cannot run its CUDA build."""
        if not self.sources.host:
            cuda_support.require(stack, self.hardware)
        return stack

    def _other_torches(self, stack: Stack, older: bool) -> list[Release]:
        """List the older or newer torch releases that the requirements allow, nearest first."""
        asked = [r for r in stack.recipe.requirements if name_of(r) == "torch"]
        allowed = set.intersection(
            *(set(self.sources.index.matching(r)) for r in ["torch", *asked])
        )
        own = Version(stack.versions["torch"])
        others = [r for r in allowed if (r.version < own if older else r.version > own)]
        return sorted(others, key=lambda release: release.version, reverse=older)

    def _dated(self, requirements: Sequence[str], as_of: datetime | None, python: str) -> Stack:
        """Resolve as of the date. A pin from a later date moves only what it requires."""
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
        """Return the stack with another release of one package, and what that release forces."""
        return self.swapped(stack, release.pin, latest([stack.recipe.as_of, just_after(release)]))

    def swapped(self, stack: Stack, pin: str, as_of: datetime | None) -> Stack:
        """Return the stack with this pin. Other packages keep their versions where they can."""
        old, name = stack.recipe, name_of(pin)

        def freed(requirements: Sequence[str]) -> tuple[str, ...]:
            return tuple(unpinned(r) if name_of(r) == name else r for r in requirements)

        overrides = tuple(pin if name_of(r) == name else r for r in old.overrides)
        wanted = (*freed(old.requirements), pin)
        constraints = tuple(r for r in old.constraints if name_of(r) != name)
        secondary = freed(old.secondary)
        recipe = Recipe(wanted, stack.python, as_of, stack.pins, secondary, overrides, constraints)
        local = tuple(one for one in old.local if one[0] != name)
        recipe = replace(recipe, local=local, without=old.without)
        return self._fitting(replace(self.resolve(recipe), date=stack.date))

    def brings(self, requirements: Sequence[str], release: Release) -> bool:
        """Return whether the requirements pull in the release's package, as of its date."""
        date = just_after(release)
        stack = self.on_some_python(date, lambda python: self.dated(requirements, date, python))
        return release.package in stack.versions

    def first_met(self, requirement: str) -> datetime | None:
        """Return the first date at which a requirement can be met. A bare name is met at any."""
        parsed = Requirement(requirement)
        if parsed.url:
            return None
        if not parsed.specifier:
            return datetime.min.replace(tzinfo=timezone.utc)
        cutoffs = [just_after(release) for release in self.sources.index.matching(requirement)]
        return min(filter(None, cutoffs), default=None)

    def resolve(self, recipe: Recipe) -> Stack:
        """Return the recipe's stack. uv is asked only if no earlier answer still holds."""
        self.sources.require(recipe.wanted)
        key = digest(self.sources.identity, recipe.wanted, self.sources.uv_options(recipe))
        if key not in self._resolved:
            self._resolved[key] = self._stored(recipe, key) or self._ask_uv(recipe, key)
        stack = self._resolved[key]
        return replace(stack, recipe=recipe, versions=stack.versions | dict(recipe.local))

    def _stored(self, recipe: Recipe, key: str) -> Stack | None:
        versions = self._store.versions(key) or {}
        unbuilt = {name: version for name, version in versions.items() if version == ANY}
        stack = Stack(recipe, versions, unbuilt=unbuilt).without(*unbuilt)
        # A wheel in a folder may go, or come back with other requirements.
        files = self._store.versions(digest(key, "files")) or {}
        local = stack.without(*(stack.versions.keys() - files.keys()))
        return stack if versions and self.sources.files_on_this_machine(local) == files else None

    def _ask_uv(self, recipe: Recipe, key: str) -> Stack:
        try:
            with progress.doing(f"resolving for Python {recipe.python}"):
                stack = self._resolve_with_builds(recipe)
        except uv.Conflict as conflict:
            kind = pythons.WrongPython if "Python" in str(conflict) else Unbuildable
            raise kind(_explain(recipe, conflict)) from None
        if _settled(stack) and not self.sources.wheelhouse:
            self._store.put_versions(
                digest(key, "files"), self.sources.files_on_this_machine(stack)
            )
            self._store.put_versions(key, stack.versions | stack.unbuilt)
        return stack

    def _resolve_with_builds(self, recipe: Recipe) -> Stack:
        try:
            return self.sources.resolve(recipe)
        except uv.BuildFailed as failure:
            for for_build in _build_recipes(recipe, failure):
                with contextlib.suppress(Unbuildable):
                    stack = self.sources.resolve(for_build).without(failure.package)
                    return self.sources.resolve(recipe, self._environments.base(stack).sites)
            raise


def _explain(recipe: Recipe, conflict: uv.Conflict) -> str:
    """Say which of the requirements conflict and what to do, before uv's own explanation."""
    words = set(re.findall(r"[\w.-]+", str(conflict)))
    asked = dict.fromkeys([*recipe.wanted, *recipe.constraints])
    limits = [r for r in asked if name_of(r) in words and r != unpinned(r)]
    when = f" as of {recipe.as_of:%Y-%m-%d}" if recipe.as_of else ""
    if len(limits) < 2:
        what = limits[0] if limits else "The stack"
        return f"{what} cannot be installed with Python {recipe.python}{when}.\n{conflict}"
    return (
        f"These cannot be installed together: {', '.join(limits)}. Loosen one of them, as in "
        f"--with, or overrule the other's limit with --override.\n{conflict}"
    )


def _build_recipes(recipe: Recipe, failure: uv.BuildFailed) -> Iterator[Recipe]:
    """Yield recipes for packages with which a failed build might work.

    Some source releases cannot even list their requirements until those are installed. A
    neighbouring release says what they are likely to be. Extensions need torch.
    """
    name = failure.package
    if not is_url(failure.version):
        others = [unpinned(r) if name_of(r) == name else r for r in recipe.wanted]
        yield replace(recipe, requirements=(*others, f"{name}!={failure.version}"), secondary=())
    if "torch" in str(failure):
        held = [r for r in recipe.wanted if name_of(r) in _BUILD_TOOLS]
        yield replace(recipe, requirements=(*_BUILD_TOOLS, *held), secondary=())


def _settled(stack: Stack) -> bool:
    """Return whether resolving the stack's recipe tomorrow would give the same stack."""
    recipe = stack.recipe
    wanted = list(map(Requirement, recipe.wanted))
    pinned = {name_of(str(requirement)) for requirement in wanted if exact(requirement)}
    if not pinned.issuperset(stack.undated) or any(requirement.url for requirement in wanted):
        return False
    return bool(recipe.as_of and recipe.as_of < datetime.now(timezone.utc))
