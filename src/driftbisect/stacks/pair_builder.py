"""Builds the two stacks that `blame` and `compare` start from."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement

from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Pair, Recipe, Stack, exact, is_url, name_of
from driftbisect.packages import lockfiles, pythons
from driftbisect.packages.lockfiles import DeclaredRequirements, differences
from driftbisect.packages.remote_index import content_id
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks.from_files import FileStack, allowed_pythons, note_left_open
from driftbisect.stacks.local_packages import LocalPackages
from driftbisect.stacks.resolver import Resolver
from driftbisect.stacks.stack_source import StackSource
from driftbisect.stacks.user_stack import UserStack
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import some

T = TypeVar("T")


class PairBuilder:
    """Each stack has its file's own Python, indexes and local packages. The rest is kept alike."""

    def __init__(
        self,
        given: tuple[StackSource, StackSource],
        extra: Sequence[str],
        user_stack: UserStack | None,
        resolver: Resolver,
        local_packages: LocalPackages,
        recorder: Recorder,
    ) -> None:
        """`extra` is what --with and --override require, and `user_stack` is that of --from."""
        self._given, self._extra, self._user_stack = given, extra, user_stack
        self._resolver, self._sources = resolver, resolver.sources
        self._local_packages = local_packages
        self._recorder = recorder
        self._file = functools.cache(self._read)

    def stacks(self, needs: Sequence[str], add_missing: bool) -> Pair:
        """Return the old stack and the new.

        A date gets the packages that the workload `needs`. A file gets them with `add_missing`.
        """
        old, new = self._given

        def both(old_python: str, new_python: str) -> tuple[Pair, Pair]:
            before, after = self._declared(old, old_python), self._declared(new, new_python)
            first = self._stack(old, old_python, after, needs)
            own = first, self._stack(new, new_python, before, needs, first)
            return own, self._with_missing(own, needs) if add_missing else own

        own, whole = self._on_their_pythons(both)
        self._note_left_open(own)
        return self._finished(whole)

    def _on_their_pythons(self, attempt: Callable[[str, str], T]) -> T:
        """Make the attempt with one Python if both files allow one, and else with one for each."""
        old, new = self._given
        on_some = self._resolver.on_some_python
        if self._sources.forced_python:
            return on_some(None, lambda python: attempt(python, python))
        files = [given.origin for given in self._given if isinstance(given.origin, Path)]
        old_allows, new_allows = (
            allowed_pythons(given.origin) if isinstance(given.origin, Path) else bool
            for given in self._given
        )
        candidates = list(filter(None, [self._sources.python, *pythons.released()]))

        def both_allow(python: str) -> bool:
            return old_allows(python) and new_allows(python)

        def shows_a_change(python: str) -> bool:
            return both_allow(python) and differences.differ(files[0], files[1], python)

        def with_its_own(old_python: str) -> T:
            return on_some(self._date_of(new), functools.partial(attempt, old_python), new_allows)

        if not any(map(both_allow, candidates)):
            return on_some(self._date_of(old), with_its_own, old_allows)
        # Where nothing names the Python, markers must not hide the change from the one we choose.
        is_open = len(set(files)) == 2 and not self._sources.python
        allows = shows_a_change if is_open and any(map(shows_a_change, candidates)) else both_allow
        return on_some(self._date_of(old), lambda python: attempt(python, python), allows)

    def _date_of(self, given: StackSource) -> datetime | None:
        if isinstance(given.origin, datetime):
            return given.origin
        other = self._given[1] if given is self._given[0] else self._given[0]
        python = lockfiles.read(given.origin).python
        return self._recipe(given, python, self._declared(other, python)).as_of

    def _stack(
        self,
        given: StackSource,
        python: str,
        other: DeclaredRequirements | None,
        needs: Sequence[str],
        old: Stack | None = None,
    ) -> Stack:
        """`other` is what the other stack's file declares, if any. The new stack follows `old`."""
        if not isinstance(given.origin, Path):
            own = self._user_stack.ranges(python) if self._user_stack else self._extra
            return self._resolver_of(given, python).dated([*own, *needs], given.origin, python)
        file, recipe = self._file(given, python), self._recipe(given, python, other)
        if given.as_of:
            wanted = (*recipe.requirements, *needs)
            recipe = replace(recipe, requirements=wanted, as_of=given.as_of)
        elif old:
            # With an earlier date, it could not have the old stack's releases.
            as_of = latest([recipe.as_of, old.recipe.as_of]) if other else recipe.as_of
            recipe = replace(recipe, as_of=as_of, prefer=_alike(old, other, file.declared))
        return file.resolve(recipe)

    def _recipe(
        self, given: StackSource, python: str, other: DeclaredRequirements | None
    ) -> Recipe:
        file = self._file(given, python)
        optional = set(file.declared.requirements) if file.declared.installed else set()
        dates = []
        if other:
            # A package that both files have alike is no suspect, so a search can go on without it.
            shared = other.requirements.items() & file.declared.requirements.items()
            optional |= {name for name, _ in shared}
            sources = self._resolver_of(given, python).sources
            dates = _dates_of_ranges(sources, file.declared.lines - other.lines)
        recipe = file.recipe((), optional, (), self._local_packages.versions(file.declared))
        return replace(recipe, as_of=latest([recipe.as_of, *dates]))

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
            return self._resolver_of(self._given[which], stack.python).resolve(recipe)

        def unlike(stacks: Pair) -> list[str]:
            in_both = pair[0].versions.keys() & pair[1].versions.keys()
            return [name for name in stacks[0].conflicts(stacks[1]) if name not in in_both]

        # One stack chooses the versions and the other follows. The old one's date is tried first.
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
            self._recorder.note(f"Added, but no one version fits both stacks: {some(names)}")
        return best

    def _note_added(self, pair: Pair, added: list[set[str]]) -> None:
        pins = [set(map(stack.pin, names)) for stack, names in zip(pair, added, strict=True)]
        shared = pins[0] & pins[1]
        groups = [("both stacks", shared)]
        groups += [(given.name, own - shared) for given, own in zip(self._given, pins, strict=True)]
        parts = [f"{', '.join(sorted(group))} to {name}" for name, group in groups if group]
        self._recorder.note(f"Added for the workload: {'; '.join(parts)}")

    def _note_left_open(self, pair: Pair) -> None:
        """Name what the files do not pin: once for both stacks where they hold it alike."""
        names = [
            self._file(given, stack.python).left_open(stack)
            if isinstance(given.origin, Path)
            else []
            for given, stack in zip(self._given, pair, strict=True)
        ]
        shared = sorted(set(names[0]).intersection(names[1]).difference(pair[0].conflicts(pair[1])))
        note_left_open("Pinned by neither file, held alike", pair[0], shared, self._recorder)
        for given, stack, own in zip(self._given, pair, names, strict=True):
            only_here = [name for name in own if name not in shared]
            note_left_open(f"Not pinned by {given.name}", stack, only_here, self._recorder)

    def _finished(self, pair: Pair) -> Pair:
        """Say how each stack differs from its file, and pin what needs an address."""
        old, new = (self._declared(g, s.python) for g, s in zip(self._given, pair, strict=True))
        beside = differences.beside_the_packages(old, new) if old and new else {}
        stacks = []
        for which, (given, stack) in enumerate(zip(self._given, pair, strict=True)):
            if isinstance(given.origin, Path):
                file = self._file(given, stack.python)
                file.note_differences(stack)
                self._note_local(given, file.declared)
                others = {name: versions[which] for name, versions in beside.items()}
                unbuilt = stack.unbuilt | file.unbuilt | others
                stack = replace(stack, unbuilt=unbuilt, brought_by=file.brought_by)
            stacks.append(self._with_addresses(given, stack))
        return stacks[0], stacks[1]

    def _note_local(self, given: StackSource, declared: DeclaredRequirements) -> None:
        if absent := sorted(str(local) for local in declared.local if not local.path.exists()):
            self._recorder.note(
                f"Listed in {given.name} by a path that is not on this machine, so left out and "
                f"never blamed: {some(absent, 20)}. To get the versions of conda's packages, "
                "use `pip list --format=freeze`."
            )
        own = sorted(str(local) for local in declared.local if local.is_own)
        if own and self._given[0] != self._given[1]:
            self._recorder.note(
                f"Your own project, {some(own)}, is not compared. Only --from and --tiny install "
                "it, and then the same on both stacks."
            )

    def _with_addresses(self, given: StackSource, stack: Stack) -> Stack:
        """Pin a release to its file wherever the indexes of both stacks together give another.

        So two files that take one version from different indexes give different stacks.
        """
        own, versions = self._resolver_of(given, stack.python).sources, dict(stack.versions)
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

    def _read(self, given: StackSource, python: str) -> FileStack:
        declared, resolver = self._declared(given, python), self._resolver_of(given, python)
        assert declared
        left_out = self._local_packages.left_out
        return FileStack(given.name, declared, resolver, self._recorder, self._extra, left_out)

    def _declared(self, given: StackSource, python: str) -> DeclaredRequirements | None:
        file = given.origin
        return self._local_packages.read(file, python) if isinstance(file, Path) else None

    def _resolver_of(self, given: StackSource, python: str) -> Resolver:
        declared = self._declared(given, python)
        if not declared and self._user_stack:
            declared = lockfiles.read(self._user_stack.file, python)
        return self._resolver.using(self._sources.for_file(declared))


def _alike(
    first: Stack, old: DeclaredRequirements | None, new: DeclaredRequirements
) -> tuple[str, ...]:
    """Return the old stack's pins that the new one should keep where it can.

    A package whose line has changed is not among them, so that a wider range shows.
    """
    if not old:
        return first.pins
    changed = {line.name for line in old.lines ^ new.lines}
    if replace(old.locations, ties=()) != replace(new.locations, ties=()):
        # Other indexes may give other versions. setuptools is our own addition.
        changed |= first.versions.keys() - {"setuptools"}
    return first.without(*changed).pins


def _dates_of_ranges(
    sources: PackageSources, lines: Iterable[Requirement]
) -> list[datetime | None]:
    """Return the date of each range's newest release, which is what an installer takes."""
    dates = []
    for line in lines:
        if not (line.url or exact(line)):
            with contextlib.suppress(UsageError):  # a constraint may name what no index has
                dates.append(just_after(sources.index.newest(str(line))))
    return dates


def _contents(sources: PackageSources, stack: Stack, name: str) -> set[str]:
    files = sources.remote.installable(name, stack.versions[name], stack.python, None)
    return set(map(content_id, files))
