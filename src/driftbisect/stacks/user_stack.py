"""The user's own stack, which --from names, and the stacks made by moving a package in it."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.model.library import well_known
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Recipe, Stack, exact, name_of, unpinned
from driftbisect.packages import lockfiles
from driftbisect.stacks.from_files import FileStack, allowed_pythons, note_left_open
from driftbisect.stacks.local_packages import LocalPackages
from driftbisect.stacks.resolver import Resolver
from driftbisect.util.errors import Unbuildable
from driftbisect.util.text import some


@dataclass(frozen=True)
class UserStack:
    file: Path
    # The requirements of --with and --override.
    extra: Sequence[str]
    resolver: Resolver
    local_packages: LocalPackages
    recorder: Recorder

    def stack(self, needs: Sequence[str], *dates: datetime | None) -> Stack:
        """Return the stack as the file declares it, with the packages that the workload `needs`.

        What the file leaves open is as of its newest pin, or of the latest of the `dates`.
        """

        def resolve(python: str) -> tuple[FileStack, Stack]:
            file = self._read(python)
            return file, file.resolve(self._recipe(file, needs, dates))

        own = lockfiles.read(self.file, self.resolver.sources.python).python
        date = self._recipe(self._read(own), needs, dates).as_of
        file, stack = self.resolver.on_some_python(date, resolve, allowed_pythons(self.file))
        file.note_differences(stack)
        left_open = file.left_open(stack, added=list(map(name_of, needs)))
        note_left_open(f"Not pinned by {self.file}", stack, left_open, self.recorder)
        return self._with_loose_pins(stack, needs)

    def moved(self, start: Stack, pin: str, as_of: datetime | None = None) -> Stack:
        """Return `start` with this pin, and with only those other changes that the pin requires.

        Upper limits that other packages put on the pinned one are overruled.
        """
        name, date = name_of(pin), None
        if not Requirement(pin).url:
            release = self.resolver.sources.index.newest(pin, as_of)
            pin, date = f"{unpinned(pin)}=={release.version}", just_after(release)
        as_of = latest([start.recipe.as_of, date])
        pin = _with_extras(pin, [r for r in start.recipe.wanted if name_of(r) == name])
        others = tuple(r for r in start.recipe.overrides if name_of(r) != name)

        def swapped(overrides: tuple[str, ...], kept: Sequence[str] = ()) -> Stack:
            recipe = replace(
                start.recipe, overrides=overrides, secondary=(*start.recipe.secondary, *kept)
            )
            return self.resolver.swapped(replace(start, recipe=recipe), pin, as_of)

        moved = swapped((*others, pin))
        # An override also drops the extras that other packages ask for, such as fsspec[http].
        # What the stack has without the override is therefore kept.
        if lost := start.versions.keys() - moved.versions.keys():
            with contextlib.suppress(Unbuildable):
                return swapped((*others, pin), sorted(lost & swapped(others).versions.keys()))
        return moved

    def ranges(self, python: str) -> list[str]:
        """Return the file's requirements without their exact pins, so that a date can choose."""
        recipe = self._recipe(self._read(python))
        return [r if r in self.extra else _loose(r) for r in recipe.requirements]

    def _read(self, python: str) -> FileStack:
        declared = self.local_packages.read(self.file, python)
        left_out = self.local_packages.left_out
        return FileStack(
            str(self.file), declared, self.resolver, self.recorder, self.extra, left_out
        )

    def _recipe(
        self, file: FileStack, needs: Sequence[str] = (), dates: Sequence[datetime | None] = ()
    ) -> Recipe:
        declared = file.declared
        absent = [f"{local} ({local.path})" for local in declared.local if not local.path.exists()]
        if absent:
            self.recorder.note(f"Listed in {self.file}, but not on this machine: {some(absent)}")
        return file.recipe(needs, declared.requirements if declared.installed else (), dates)

    def _with_loose_pins(self, stack: Stack, needs: Sequence[str]) -> Stack:
        """Turn the file's pins into preferences, which hold until a release requires otherwise."""
        own = [_loose(r) for r in stack.recipe.wanted if r not in (*self.extra, *needs)]
        main = [r for r in own if name_of(r) in well_known()]
        recipe = replace(
            stack.recipe,
            requirements=(*self.extra, *needs, *main),
            secondary=tuple(r for r in own if r not in main),
            constraints=tuple(r for r in stack.recipe.constraints if not exact(Requirement(r))),
        )
        return replace(stack, recipe=recipe, date=recipe.as_of)


def _with_extras(pin: str, requirements: Iterable[str]) -> str:
    """Return the pin with all the extras that the requirements ask for."""
    parsed = Requirement(pin)
    parsed.extras.update(*(Requirement(requirement).extras for requirement in requirements))
    return str(parsed)


def _loose(requirement: str) -> str:
    return unpinned(requirement) if exact(Requirement(requirement)) else requirement
