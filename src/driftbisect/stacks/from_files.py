"""Turns what a requirements file, a lock file or an environment declares into a stack."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Recipe, Stack, exact, name_of
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks.resolver import Resolver
from driftbisect.util import progress
from driftbisect.util.errors import Unbuildable, UsageError


class FileStacks:
    def __init__(
        self, sources: PackageSources, resolver: Resolver, recorder: Recorder, extra: Sequence[str]
    ) -> None:
        """`extra` are the requirements of --with and --override."""
        self._sources = sources
        self._index = sources.index
        self._resolver = resolver
        self._recorder = recorder
        self._extra = extra

    def requirements(
        self, file: Path, declared: DeclaredRequirements, optional: Collection[str]
    ) -> tuple[str, ...]:
        """Return the file's requirements, with any that --with holds in place of its own.

        An `optional` package that the index lacks is left out. Any other is an error.
        """
        for constraint in declared.constraints:
            if name_of(str(constraint)) in declared.requirements:
                declared.add(constraint)
        held = {name_of(r) for r in self._extra if Requirement(r).specifier or Requirement(r).url}
        own = {name: r for name, r in declared.requirements.items() if name not in held}
        with progress.doing(f"looking up the packages of {file}"):
            self._index.load(name for name, requirement in own.items() if not requirement.url)

        available = []
        for name, requirement in own.items():
            try:
                available.append(self._as_available(requirement))
            except UsageError as error:
                if name not in optional:
                    raise UsageError(f"{file}: {error}") from None
                self._recorder.note(f"{requirement} is not on the index, so it is left out.")
        return (*self._extra, "setuptools", *available)

    def require_python(self, file: Path, declared: DeclaredRequirements) -> None:
        """Refuse a Python that the file excludes, unless the user chose it."""
        if f"{declared.python}.99" not in declared.pythons and not self._sources.python:
            raise Unbuildable(
                f"{file} is not for Python {declared.python}. Choose one with --python."
            )

    def date(self, requirements: Sequence[str], *others: datetime | None) -> datetime | None:
        """Return the date for unpinned packages: the latest of the pins' and the `others`.

        Return None, for today's releases, if there is no date to go by.
        """
        parsed = list(map(Requirement, requirements))
        asked = [r for r in parsed if not r.url and not self._sources.lends(r.name, str(exact(r)))]
        newest = [just_after(self._index.matching(str(requirement))[-1]) for requirement in asked]
        dates = [*others, *(time for r, time in zip(asked, newest, strict=True) if exact(r))]
        # An index that keeps no upload times has nothing as of any date.
        if not dates or None in newest:
            return None
        return latest([*dates, *(self._resolver.first_met(str(r)) for r in asked)])

    def resolve(self, file: Path, recipe: Recipe) -> Stack:
        """Resolve the file's recipe. Pins that conflict are installed as written, as pip does."""
        try:
            return self._resolver.resolve(recipe)
        except Unbuildable as conflict:
            pins = [r for r in recipe.requirements if exact(Requirement(r)) or Requirement(r).url]
            try:
                stack = self._resolver.resolve(replace(recipe, overrides=tuple(pins)))
            except Unbuildable:
                raise Unbuildable(f"{file} cannot be installed.\n{conflict}") from None
        self._recorder.note(f"The pins of {file} conflict. They are installed as they are written.")
        return stack

    def _as_available(self, requirement: Requirement) -> str:
        """Return the requirement, without a build label such as +cu121 that the index lacks."""
        version = exact(requirement)
        if requirement.url or (version and self._sources.lends(requirement.name, str(version))):
            return str(requirement)
        published = [release.version for release in self._index.releases(requirement.name)]
        if version and version.local and version not in published:
            plain = Requirement(str(requirement))
            plain.specifier = SpecifierSet(f"=={version.public}")
            self._index.require([str(plain)])
            self._recorder.note(f"{requirement} is not on the index, so {plain} stands in for it.")
            return str(plain)
        self._index.require([str(requirement)])
        return str(requirement)
