"""Builds the two stacks that `blame` and `compare` start from."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.environments.venvs import Environments
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Pair, Recipe, Stack, exact, is_url, name_of
from driftbisect.packages import lockfiles, pythons
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.remote_index import content_id, sha256
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks.built_projects import with_their_requirements
from driftbisect.stacks.from_files import FileStack, note_left_open
from driftbisect.stacks.resolver import Resolver
from driftbisect.stacks.stack_source import StackSource
from driftbisect.stacks.user_stack import UserStack
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import some


class PairBuilder:
    """Each end is resolved with its own indexes. What neither file pins is kept alike."""

    def __init__(
        self,
        ends: tuple[StackSource, StackSource],
        extra: Sequence[str],
        user_stack: UserStack | None,
        resolver: Resolver,
        environments: Environments,
        recorder: Recorder,
    ) -> None:
        """`extra` is what --with and --override require, and `user_stack` is that of --from."""
        self._ends, self._extra, self._user_stack = ends, extra, user_stack
        self._resolver, self._sources = resolver, resolver.sources
        self._recorder = recorder

        @functools.cache
        def read(file: Path, python: str) -> DeclaredRequirements:
            return with_their_requirements(lockfiles.read(file, python), environments)

        self._read = read

    def stacks(self, needs: Sequence[str], add_missing: bool) -> Pair:
        """Return both stacks on one Python.

        A date gets the packages that the workload `needs`. A file gets them with `add_missing`.
        """
        old, new = self._ends

        def both(python: str) -> tuple[Pair, Pair]:
            first = self._stack(old, python, needs)
            own = first, self._stack(new, python, needs, first.pins)
            return own, self._with_missing(own, needs) if add_missing else own

        own, whole = self._resolver.on_some_python(self._date_of(old), both)
        self._note_left_open(own)
        return self._finished(whole)

    def _date_of(self, end: StackSource) -> datetime | None:
        if isinstance(end.origin, datetime):
            return end.origin
        return self._recipe(end, self._sources.python or pythons.RUNNING).as_of

    def _stack(
        self, end: StackSource, python: str, needs: Sequence[str], prefer: tuple[str, ...] = ()
    ) -> Stack:
        if isinstance(end.origin, Path):
            recipe = replace(self._recipe(end, python), prefer=self._alike(prefer, python))
            return self._file(end, python).resolve(recipe)
        own = self._user_stack.ranges(python) if self._user_stack else self._extra
        return self._resolver_of(end, python).dated([*own, *needs], end.origin, python)

    def _alike(self, pins: tuple[str, ...], python: str) -> tuple[str, ...]:
        """Return the old stack's pins that the new one should keep where it can.

        A package whose line has changed is not among them, so that a wider range shows.
        """
        old, new = (self._declared(end, python) for end in self._ends)
        if not (old and new):
            return pins
        changed = {line.name for line in old.lines ^ new.lines}
        if replace(old.locations, ties=()) != replace(new.locations, ties=()):
            # Other indexes may give other versions. setuptools is our own addition.
            changed |= set(map(name_of, pins)) - {"setuptools"}
        return tuple(pin for pin in pins if name_of(pin) not in changed)

    def _dates_of_ranges(
        self, end: StackSource, lines: Iterable[Requirement]
    ) -> list[datetime | None]:
        """Return the date of each range's newest release, which is what an installer takes."""
        index = self._resolver_of(end, self._sources.python or pythons.RUNNING).sources.index
        dates = []
        for line in lines:
            if not (line.url or exact(line)):
                with contextlib.suppress(UsageError):  # a constraint may name what no index has
                    dates.append(just_after(index.newest(str(line))))
        return dates

    def _recipe(self, end: StackSource, python: str) -> Recipe:
        file = self._file(end, python)
        other = self._declared(self._ends[1] if end is self._ends[0] else self._ends[0], python)
        optional = set(file.declared.requirements) if file.declared.installed else set()
        dates = []
        if other:
            # A package that both files have alike is no suspect, so a search can go on without it.
            shared = other.requirements.items() & file.declared.requirements.items()
            optional |= {name for name, _ in shared}
            dates = self._dates_of_ranges(end, file.declared.lines - other.lines)
        wheels = [
            f"{path.name.partition('-')[0]} @ {path.as_uri()}"
            for path in self._wheels(file.declared)
        ]
        return file.recipe(wheels, optional, dates)

    def _with_missing(self, pair: Pair, needs: Sequence[str]) -> Pair:
        """Add the needed packages that a stack lacks, at the same version in both if possible."""
        missing = [tuple(r for r in needs if name_of(r) not in stack.versions) for stack in pair]
        if not any(missing):
            return pair

        def grown(which: int, other: Stack, as_of: datetime | None) -> Stack:
            stack = pair[which]
            if not missing[which]:
                return stack
            recipe = replace(
                stack.recipe,
                requirements=(*stack.recipe.requirements, *missing[which]),
                as_of=as_of,
                prefer=replace(other, versions=other.versions | stack.versions).pins,
            )
            return self._resolver_of(self._ends[which], stack.python).resolve(recipe)

        def unlike(stacks: Pair) -> list[str]:
            in_both = pair[0].versions.keys() & pair[1].versions.keys()
            return [name for name in stacks[0].conflicts(stacks[1]) if name not in in_both]

        # One end chooses the versions and the other follows. The old one's date is tried first.
        later = latest(stack.recipe.as_of for stack in pair)
        attempts = [(0, pair[0].recipe.as_of), (0, later), (1, later), (0, None)]
        candidates, failure = [], None
        for leader, as_of in dict.fromkeys(attempts):
            try:
                first = grown(leader, pair[1 - leader], as_of)
                second = grown(1 - leader, first, latest([as_of, later]))
            except Unbuildable as error:
                failure = failure or error
                continue
            candidates.append((second, first) if leader else (first, second))
            if not unlike(candidates[-1]):
                break
        if not candidates:
            raise failure or Unbuildable()
        best = min(candidates, key=lambda stacks: len(unlike(stacks)))

        self._note_added(best, [set(map(name_of, requirements)) for requirements in missing])
        if names := unlike(best):
            self._recorder.note(f"Added, but no one version fits both ends: {some(names)}")
        return best

    def _note_added(self, pair: Pair, added: list[set[str]]) -> None:
        pins = [set(map(stack.pin, names)) for stack, names in zip(pair, added, strict=True)]
        shared = pins[0] & pins[1]
        groups = [("both ends", shared)]
        groups += [(end.name, own - shared) for end, own in zip(self._ends, pins, strict=True)]
        parts = [f"{', '.join(sorted(group))} to {name}" for name, group in groups if group]
        self._recorder.note(f"Added for the workload: {'; '.join(parts)}")

    def _note_left_open(self, pair: Pair) -> None:
        """Name what the files do not pin: once for both ends where they hold it alike."""
        names = [
            self._file(end, stack.python).left_open(stack) if isinstance(end.origin, Path) else []
            for end, stack in zip(self._ends, pair, strict=True)
        ]
        shared = sorted(set(names[0]).intersection(names[1]).difference(pair[0].conflicts(pair[1])))
        note_left_open("Pinned by neither end, held alike", pair[0], shared, self._recorder)
        for end, stack, own in zip(self._ends, pair, names, strict=True):
            only_here = [name for name in own if name not in shared]
            note_left_open(f"Not pinned by {end.name}", stack, only_here, self._recorder)

    def _finished(self, pair: Pair) -> Pair:
        """Tell the user how each stack differs from its file, and pin what needs an address."""
        stacks = []
        for end, stack in zip(self._ends, pair, strict=True):
            if declared := self._declared(end, stack.python):
                self._file(end, stack.python).note_differences(stack)
                self._note_local(end, declared)
            stacks.append(self._with_addresses(end, stack))
        return stacks[0], stacks[1]

    def _note_local(self, end: StackSource, declared: DeclaredRequirements) -> None:
        others = [local for local in declared.local if local.path not in self._wheels(declared)]
        if absent := sorted(str(local) for local in others if not local.path.exists()):
            self._recorder.note(
                f"Listed in {end.name} by a path that is not on this machine, so left out and "
                f"never blamed: {some(absent, 20)}. To get the versions of conda's packages, "
                "use `pip list --format=freeze`."
            )
        present = sorted(str(local) for local in others if local.path.exists())
        if present and not self._user_stack:
            self._recorder.note(
                f"Local to {end.name}, and installed only with --from: {some(present)}"
            )

    def _with_addresses(self, end: StackSource, stack: Stack) -> Stack:
        """Pin a release to its file wherever the indexes of both ends together would give another.

        So two ends that take one version from different indexes are different stacks.
        """
        own, versions = self._resolver_of(end, stack.python).sources, dict(stack.versions)
        declared = self._declared(end, stack.python)
        for path in self._wheels(declared) if declared else []:
            versions[name_of(path.name.partition("-")[0])] = (
                f"{path.as_uri()}#sha256={sha256(path)}"
            )
        places, shared_places = own.remote.locations, self._sources.remote.locations
        releases = [
            name
            for name, version in versions.items()
            if not (is_url(version) or own.is_from_host(name, version))
            and places.places_of(name) != shared_places.places_of(name)
        ]
        for sources in (own, self._sources):
            sources.index.load(releases)
        for name in releases:
            if _contents(own, stack, name) != _contents(self._sources, stack, name):
                versions[name] = own.file_url(name, versions[name], stack.recipe)
        return replace(stack, versions=versions)

    def _wheels(self, declared: DeclaredRequirements) -> list[Path]:
        """List the file's local wheels. With --from, the project's own are installed instead."""
        if self._user_stack or self._sources.wheelhouse:
            return []
        return [x.path for x in declared.local if x.path.suffix == ".whl" and x.path.exists()]

    def _file(self, end: StackSource, python: str) -> FileStack:
        declared, resolver = self._declared(end, python), self._resolver_of(end, python)
        assert declared
        return FileStack(end.name, declared, resolver, self._recorder, self._extra)

    def _declared(self, end: StackSource, python: str) -> DeclaredRequirements | None:
        return self._read(end.origin, python) if isinstance(end.origin, Path) else None

    def _resolver_of(self, end: StackSource, python: str) -> Resolver:
        declared = self._declared(end, python)
        if not declared and self._user_stack:
            declared = lockfiles.read(self._user_stack.file, python)
        return self._resolver.using(self._sources.for_file(declared))


def _contents(sources: PackageSources, stack: Stack, name: str) -> set[str]:
    files = sources.remote.installable(name, stack.versions[name], stack.python, None)
    return set(map(content_id, files))
