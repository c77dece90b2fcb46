"""Turns what a requirements file, a lock file or an environment declares into a stack."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Recipe, Stack, exact, is_url, name_of, unpinned
from driftbisect.packages.locations import local_path
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.stacks.fallbacks import note_pips_choices
from driftbisect.stacks.resolver import Resolver
from driftbisect.util import progress
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import some


class FileStack:
    """One of the user's files, read for one Python. Notes say where its stack is not the user's."""

    def __init__(
        self,
        name: str,
        declared: DeclaredRequirements,
        resolver: Resolver,
        recorder: Recorder,
        extra: Sequence[str],
    ) -> None:
        """`name` is what messages call the file. `extra` is what --with and --override require."""
        self.name, self.declared = name, declared
        self._resolver, self._sources = resolver, resolver.sources
        self._index = resolver.sources.index
        self._recorder = recorder
        self._extra = extra
        self._held = {name_of(r) for r in extra if Requirement(r).specifier or Requirement(r).url}

    def recipe(
        self,
        added: Iterable[str] = (),
        optional: Collection[str] = (),
        dates: Sequence[datetime | None] = (),
    ) -> Recipe:
        """Return what to resolve: the file's requirements and the `added` ones, as --with has them.

        An `optional` package that the index lacks is left out, and any other is an error. What the
        file leaves open is as of its newest pin, or of the latest of the `dates`.
        """
        declared = self.declared
        overrides = [str(r) for r in declared.overrides if r.name not in self._held]
        constraints = [str(r) for r in declared.constraints if r.name not in self._held]
        own = {name: r for name, r in declared.requirements.items() if name not in self._held}
        for override in overrides:
            if name_of(override) in own:
                own[name_of(override)] = Requirement(override)
        named = self._resolver.named(declared.unnamed, declared.python)
        own |= {name_of(r): Requirement(r) for r in named if name_of(r) not in self._held}

        limited = [r for r in (*constraints, *overrides) if not Requirement(r).url]
        with progress.doing(f"looking up the packages of {self.name}"):
            self._index.load([*(n for n, r in own.items() if not r.url), *map(name_of, limited)])
        available = []
        for name, requirement in own.items():
            try:
                available.append(self._as_available(requirement))
            except UsageError as error:
                if name not in optional:
                    raise UsageError(f"{self.name}: {error}") from None
                self._recorder.note(f"{requirement} is not on the index, so it is left out.")

        # Many releases import setuptools without declaring it.
        tools = ["setuptools"] if self._index.has("setuptools") else []
        wanted = (*self._extra, *tools, *available, *added)
        date = self._date([*wanted, *limited], dates)
        recipe = Recipe(wanted, declared.python, date)
        return replace(recipe, overrides=tuple(overrides), constraints=tuple(constraints))

    def resolve(self, recipe: Recipe) -> Stack:
        """Resolve the file's recipe, or else the nearest to it that can be installed."""
        self._require_python()
        try:
            return self._resolver.resolve(recipe)
        except Unbuildable as failure:
            for other, note in self._second_choices(recipe):
                with contextlib.suppress(Unbuildable):
                    stack = self._resolver.resolve(other)
                    self._recorder.note(note)
                    return stack
            raise Unbuildable(f"{self.name} cannot be installed.\n{failure}") from None

    def _second_choices(self, recipe: Recipe) -> Iterator[tuple[Recipe, str]]:
        """Yield recipes to try when the file's own fails, each with what to tell the user."""
        if recipe.as_of and not self.declared.complete:
            yield (
                replace(recipe, as_of=None),
                f"{self.name} cannot be installed as of {recipe.as_of:%Y-%m-%d}, so the packages "
                "that it does not pin are at their newest.",
            )
        # A lock file may have been made with overrides, and an environment with --no-deps.
        pins = [r for r in recipe.requirements if exact(Requirement(r)) or Requirement(r).url]
        others = [r for r in recipe.overrides if name_of(r) not in map(name_of, pins)]
        yield (
            replace(recipe, overrides=(*others, *pins)),
            f"The pins of {self.name} conflict. They are installed as they are written.",
        )

    def note_differences(self, stack: Stack) -> None:
        """Say what of the file or of the user's settings the stack does not follow."""
        declared = self.declared
        for text in declared.notes:
            self._recorder.note(f"{self.name}: {text}")
        # A lock file or an environment leaves settings nothing to choose.
        if declared.complete:
            return
        if unused := [key for key in self._sources.settings.unused if key not in declared.settings]:
            self._recorder.note(f"These settings are not applied: {', '.join(unused)}.")
        note_pips_choices(stack, self._sources, self._recorder)

    def left_open(self, stack: Stack, added: Collection[str] = ()) -> list[str]:
        """List the packages whose version the file does not decide, except those `added` to it."""
        declared = self.declared
        pinned = {r.name for r in declared.lines if exact(r) or r.url} | self._held
        unasked = {"setuptools", *added} - declared.requirements.keys()
        return sorted(
            name
            for name, version in stack.versions.items()
            if name not in pinned | unasked and not is_url(version)
        )

    def _require_python(self) -> None:
        """Refuse a Python that the file excludes, unless the user chose it."""
        declared = self.declared
        if not declared.allows_python and not self._sources.python:
            raise Unbuildable(
                f"{self.name} is not for Python {declared.python}. Choose one with --python."
            )
        if declared.unsuitable:
            raise Unbuildable(f"{self.name} cannot be installed here: {declared.unsuitable}.")

    def _date(self, wanted: Sequence[str], others: Sequence[datetime | None]) -> datetime | None:
        """Return the latest of the pins' dates and the `others`, or None if there is none."""
        of_pins, of_ranges = [], []
        for requirement in map(Requirement, wanted):
            version = exact(requirement)
            if requirement.url or self._sources.is_from_host(requirement.name, str(version)):
                continue
            with contextlib.suppress(UsageError):  # a constraint may name what no index has
                if version:
                    of_pins.append(just_after(self._index.matching(str(requirement))[-1]))
                else:
                    of_ranges.append(self._resolver.first_met(str(requirement)))
        dates = [*others, *filter(None, of_pins)]
        return latest([*dates, *filter(None, of_ranges)]) if dates else None

    def _as_available(self, requirement: Requirement) -> str:
        """Return the requirement as the index can meet it, or raise an error if it cannot."""
        version = exact(requirement)
        if requirement.url or (
            version and self._sources.is_from_host(requirement.name, str(version))
        ):
            return str(requirement)
        if url := self._locked_file(requirement):
            return f"{unpinned(str(requirement))} @ {url}"
        published = [release.version for release in self._index.releases(requirement.name)]
        if version and version.local and version not in published:
            plain = Requirement(str(requirement))
            plain.specifier = SpecifierSet(f"=={version.public}")
            self._index.require([str(plain)])
            self._recorder.note(f"{requirement} is not on the index, so {plain} stands in for it.")
            return str(plain)
        matches = self._index.matching(str(requirement))
        # A locked 2.5.1 is that very build, though ==2.5.1 also allows 2.5.1+cpu.
        if self.declared.complete and version in published and len(matches) > 1:
            return f"{unpinned(str(requirement))}==={version}"
        return str(requirement)

    def _locked_file(self, requirement: Requirement) -> str | None:
        """Return the address of the locked file, if the index would give another in its place."""
        locked = self.declared.files.get(requirement.name)
        if not locked or self._sources.wheelhouse:
            return None
        name, version = requirement.name, str(exact(requirement))
        if self._sources.cached.offers(name, version, self.declared.python, locked):
            return None
        if (path := local_path(locked.url)) and not path.exists():
            self._recorder.note(
                f"{path} is not on this machine, so {requirement} stands in for it."
            )
            return None
        return f"{locked.url}#sha256={locked.sha256}" if locked.sha256 else locked.url


def note_left_open(subject: str, stack: Stack, names: Sequence[str], recorder: Recorder) -> None:
    """Say which versions the stack's date has chosen, where an installer would take the newest.

    The `subject` starts each note, as in "Not pinned by requirements.txt".
    """
    if not stack.recipe.as_of:
        return
    if dated := [stack.pin(name) for name in names if name not in stack.undated]:
        recorder.note(f"{subject}, and so as of {stack.recipe.as_of:%Y-%m-%d}: {some(dated, 8)}")
    if undated := [stack.pin(name) for name in names if name in stack.undated]:
        recorder.note(
            f"{subject}, and at their newest since their index gives no upload times: "
            f"{some(undated, 8)}"
        )
