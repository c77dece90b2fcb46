"""Turns what a requirements file, a lock file or an environment declares into a stack."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.model import library
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Recipe, Stack, asked_version, exact, is_url, name_of, unpinned
from driftbisect.packages import gpu_only, lockfiles
from driftbisect.packages.locations import local_path
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.pythons import WrongPython
from driftbisect.stacks import cpu_builds
from driftbisect.stacks.fallbacks import note_pips_choices
from driftbisect.stacks.left_out import COMPILED, LeftOut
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
        left_out: LeftOut,
    ) -> None:
        """`name` is what messages call the file. `extra` is what --with and --override require."""
        self.name, self.declared = name, declared
        self._resolver, self._sources = resolver, resolver.sources
        self._index = resolver.sources.index
        self._recorder = recorder
        self._extra, self._left_out = extra, left_out
        # Why each package is left out that the file itself lists.
        self._reasons = dict(declared.left_out)
        self.brought_by = dict(declared.brought_by)
        self._held = {name_of(r) for r in extra if Requirement(r).specifier or Requirement(r).url}
        # What the file asks for, by package, where its recipe has something else or nothing.
        self.unbuilt = declared.unbuilt | {
            line.name: asked_version(line)
            for line in sorted(declared.lines, key=str)
            if line.name in self._held
        }

    def recipe(
        self,
        added: Iterable[str] = (),
        optional: Collection[str] = (),
        dates: Sequence[datetime | None] = (),
        local: Mapping[str, str] | None = None,
    ) -> Recipe:
        """Return what to resolve: the file's requirements and the `added` ones, as --with has them.

        An `optional` package that the index lacks is left out, and any other is an error. What the
        file leaves open is as of its newest pin, or of the latest of the `dates`. `local` has the
        address of each package on this machine.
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
        for name in self._left_out.compiled(self._newest(own), declared.python, self._sources):
            self._reasons[name], self.unbuilt[name] = COMPILED, asked_version(own.pop(name))
        available = []
        for name, requirement in own.items():
            try:
                available.append(self._as_available(requirement))
            except UsageError as error:
                if name not in optional:
                    raise UsageError(f"{self.name}: {error}") from None
                self._recorder.note(f"{requirement} is not on the index, so it is left out.")
                self.unbuilt[name] = str(exact(requirement) or requirement.specifier)

        # Many releases import setuptools without declaring it.
        has_tools = "setuptools" not in self._sources.without and self._index.has("setuptools")
        tools = ["setuptools"] if has_tools else []
        wanted = (*self._extra, *tools, *available, *added)
        date = self._date([*wanted, *limited], dates)
        local = local or {}
        self.unbuilt |= {name: local[name] for name in self._held.intersection(local)}
        kept = tuple(one for one in sorted(local.items()) if one[0] not in self._held)
        without = tuple(sorted({*self._reasons, *self._left_out.names}))
        recipe = Recipe(wanted, declared.python, date, local=kept, without=without)
        return replace(recipe, overrides=tuple(overrides), constraints=tuple(constraints))

    def resolve(self, recipe: Recipe) -> Stack:
        """Resolve the file's recipe. On a CPU, go without what would only serve a GPU."""
        self._require_python()
        stack = self._nearest(recipe)
        if compiled := self._left_out.compiled(stack.versions, stack.python, self._sources):
            stack = self._nearest(replace(recipe, without=(*recipe.without, *compiled)))
        if self._left_out.on_cpu and not self._sources.host and "torch" not in self._held:
            return self._with_cpu_builds(stack)
        return stack

    def _with_cpu_builds(self, stack: Stack) -> Stack:
        if not (pins := cpu_builds.offered(stack, self._index)):
            return stack
        try:
            small = self._resolver.resolve(cpu_builds.recipe_with(pins, stack.recipe))
        except Unbuildable:  # another package insists on the CUDA build
            return stack
        self._recorder.note(
            f"There is no GPU, so these builds are used: {', '.join(pins.values())}"
        )
        libraries = filter(gpu_only.is_a_cuda_library, stack.without(*small.versions).versions)
        brought_by = dict.fromkeys(libraries, frozenset(["torch"]))
        self.brought_by |= brought_by
        self.unbuilt |= {name: stack.versions[name] for name in [*pins, *brought_by]}
        return replace(small, undated=tuple(n for n in small.undated if n not in pins))

    def _newest(self, requirements: Mapping[str, Requirement]) -> dict[str, str]:
        """Return the newest release that meets each requirement, where the index has one."""
        versions = {}
        for name, requirement in requirements.items():
            if not requirement.url and self._index.has(name):
                with contextlib.suppress(UsageError):
                    versions[name] = str(self._index.matching(str(requirement))[-1].version)
        return versions

    def _nearest(self, recipe: Recipe) -> Stack:
        """Resolve the recipe, or else the nearest to it that can be installed."""
        try:
            return self._resolver.resolve(recipe)
        except Unbuildable as failure:
            for other, note in self._second_choices(recipe):
                with contextlib.suppress(Unbuildable):
                    stack = self._resolver.resolve(other)
                    self._recorder.note(note)
                    return stack
            kind = WrongPython if isinstance(failure, WrongPython) else Unbuildable
            raise kind(f"{self.name} cannot be installed.\n{failure}") from None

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
        reasons = {name: self._left_out.reason(name) or COMPILED for name in stack.unbuilt}
        reasons |= self._reasons
        for reason in dict.fromkeys(reasons.values()):
            names = sorted(name for name, why in reasons.items() if why == reason)
            self._recorder.note(f"{reason}: {some(names, 20)}")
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
        if not declared.allows_python and not self._sources.forced_python:
            raise WrongPython(
                f"{self.name} is not for Python {declared.python}. Choose one with --python."
            )
        if declared.unsuitable:
            raise WrongPython(f"{self.name} cannot be installed here: {declared.unsuitable}.")

    def _date(self, wanted: Sequence[str], others: Sequence[datetime | None]) -> datetime | None:
        """Return the latest of the pins' dates and the `others`, or None if there is none.

        A cap that holds back a library under test counts as a pin, since such a release may not
        run beside today's others. The date is late enough for every other range to be met.
        """
        of_pins, of_ranges = [], []
        for requirement in map(Requirement, wanted):
            if requirement.url or self._sources.host_meets(requirement):
                continue
            with contextlib.suppress(UsageError):  # a constraint may name what no index has
                newest = self._index.matching(str(requirement))[-1]
                is_held_back = newest != self._index.matching(requirement.name)[-1]
                if exact(requirement) or (is_held_back and requirement.name in library.find()):
                    of_pins.append(just_after(newest))
                elif any(clause.operator == "<=" for clause in requirement.specifier):
                    of_ranges.append(just_after(newest))
                else:
                    of_ranges.append(self._resolver.first_met(str(requirement)))
        dates = [*others, *filter(None, of_pins)]
        return latest([*dates, *filter(None, of_ranges)]) if dates else None

    def _as_available(self, requirement: Requirement) -> str:
        """Return the requirement as the index can meet it, or raise an error if it cannot."""
        version = exact(requirement)
        if requirement.url or self._sources.host_meets(requirement):
            return str(requirement)
        if url := self._locked_file(requirement):
            return f"{unpinned(str(requirement))} @ {url}"
        published = [release.version for release in self._index.releases(requirement.name)]
        if version and version.local and version not in published:
            plain = Requirement(str(requirement))
            plain.specifier = SpecifierSet(f"=={version.public}")
            self._index.require([str(plain)])
            self._recorder.note(f"{requirement} is not on the index, so {plain} stands in for it.")
            self.unbuilt[requirement.name] = str(version)
            return str(plain)
        matches = self._index.matching(str(requirement))
        # A locked 2.5.1 is that very build, though ==2.5.1 also allows 2.5.1+cpu.
        is_one_build = self.declared.complete and version in published and len(matches) > 1
        versions = [str(version)] if is_one_build else [str(r.version) for r in reversed(matches)]
        if version and (url := self._file_with_its_hash(requirement.name, versions)):
            return f"{unpinned(str(requirement))} @ {url}"
        return f"{unpinned(str(requirement))}==={version}" if is_one_build else str(requirement)

    def _file_with_its_hash(self, name: str, versions: Sequence[str]) -> str | None:
        """Return the address of a file that the hashes allow, if uv would choose another.

        `versions` are the builds that the pin allows, best first. Raise an error if no file fits.
        """
        hashes, python = self.declared.hashes.get(name), self.declared.python
        # A wheelhouse holds wheels that were built for it.
        if not hashes or self._sources.wheelhouse:
            return None
        if self._sources.cached.has_one_of(name, versions[0], python, hashes):
            return None
        remote, files = self._sources.remote, []
        for version in versions:
            files += remote.installable(name, version, python, None)
        if not files:  # uv will say why
            return None
        for file in [*files, *remote.source_archives(name, versions[0])]:
            if (found := remote.sha256_of(file)) in hashes:
                return f"{file.url}#sha256={found}"
        raise Unbuildable(
            f"{self.name}: {files[0].filename} on the index has none of the hashes that the file "
            f"gives for {name}, so an installer would refuse it. If it was replaced on purpose, "
            "lock it again."
        )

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
            self.unbuilt[name] = f"{version} in {locked.sha256 or locked.url}"
            return None
        return f"{locked.url}#sha256={locked.sha256}" if locked.sha256 else locked.url


def allowed_pythons(file: Path) -> Callable[[str], bool]:
    """Return a test of whether the file gives a stack with a Python.

    If it gives one with none, its own passes, so that resolving it says what is wrong.
    """
    own = lockfiles.read(file).python
    return lambda python: python == own or lockfiles.read(file, python).suits_python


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
