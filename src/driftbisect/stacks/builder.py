"""Answers which stack goes with some pins, with the user's files or with a date."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.environments.venvs import Environments
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import Release, just_after, latest
from driftbisect.model.stack import Pair, Recipe, Stack, name_of
from driftbisect.model.variant import Variant
from driftbisect.packages import lockfiles, pythons
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks import holding
from driftbisect.stacks.from_files import FileStacks
from driftbisect.stacks.holding import HoldingStrategy
from driftbisect.stacks.options import StackOptions
from driftbisect.stacks.resolver import Resolver
from driftbisect.stacks.user_stack import UserStack
from driftbisect.util.text import some

# One end of a comparison: anything that --from reads, or a date.
FileOrDate = Path | datetime


class StackBuilder:
    def __init__(
        self,
        options: StackOptions,
        sources: PackageSources,
        resolver: Resolver,
        environments: Environments,
        recorder: Recorder,
    ) -> None:
        self.options = options
        self.sources = sources
        self.index = sources.index
        self.resolver = resolver
        self._recorder = recorder
        self._files = FileStacks(sources, resolver, recorder, options.extra)
        self._user_stack = options.from_path and UserStack(
            options.from_path, options.extra, self._files, sources, resolver, environments, recorder
        )

    def for_pins(
        self, pins: Sequence[str], needs: Sequence[str], as_of: datetime | None = None
    ) -> Stack:
        """Return the stack with these pins and the packages that the workload `needs`.

        With no date given, the other packages are as of the newest pin.
        """
        self.index.require([*pins, *self.options.extra])
        if self._user_stack:
            stack = self._user_stack.stack(needs, *filter(None, [as_of]))
            for pin in pins:
                stack = self._user_stack.moved(stack, pin, as_of)
            return stack

        if pins and not as_of:
            extra_dates = map(self.resolver.first_met, self.options.extra)
            as_of = latest([*map(self._date_of, pins), *extra_dates])
        wanted = [*pins, *self.options.extra, *needs]
        return self.resolver.on_some_python(
            as_of, lambda python: self.resolver.dated(wanted, as_of, python)
        )

    def variant(self, stack: Stack, pins: Sequence[str]) -> Variant:
        """Put the first pin into the overlay, since it is likely to differ in the next run."""
        if not pins or name_of(pins[0]) not in stack.versions or Requirement(pins[0]).url:
            return Variant(stack)
        if self.index.matching(pins[0])[-1].compiled:
            return Variant(stack)
        return Variant(stack, frozenset([name_of(pins[0])]))

    def for_range(self, ends: Sequence[Release], needs: Sequence[str]) -> list[HoldingStrategy]:
        """Return the ways to give each release between the ends a stack, best first."""
        if user_stack := self._user_stack:
            start = user_stack.stack(needs, just_after(*ends))
            description = f"as in {user_stack.file}"
            return [HoldingStrategy(lambda r: user_stack.moved(start, r.pin), description)]
        return holding.by_date(self.resolver, ends, [*self.options.extra, *needs])

    def for_ends(self, ends: tuple[FileOrDate, FileOrDate], needs: Sequence[str]) -> Pair:
        """Return two stacks on one Python. What neither file lists is kept alike if possible."""
        self.index.require(self.options.extra)

        def stack(end: FileOrDate, python: str, prefer: tuple[str, ...] = ()) -> Stack:
            if isinstance(end, Path):
                self._files.require_python(end, lockfiles.read(end, python))
                return self._files.resolve(end, self._recipe(end, ends, python, prefer))
            own = self._user_stack.ranges(python) if self._user_stack else self.options.extra
            return self.resolver.dated([*own, *needs], end, python)

        def both(python: str) -> Pair:
            old = stack(ends[0], python)
            return old, stack(ends[1], python, old.pins)

        first, python = ends[0], self.sources.python or pythons.RUNNING
        date = self._recipe(first, ends, python).as_of if isinstance(first, Path) else first
        return self.resolver.on_some_python(date, both)

    def _recipe(
        self, file: Path, ends: Sequence[FileOrDate], python: str, prefer: tuple[str, ...] = ()
    ) -> Recipe:
        declared = lockfiles.read(file, python)
        if declared.local and not self._user_stack:
            names = some(sorted(local.path.name for local in declared.local))
            self._recorder.note(f"Local to {file}, and installed only with --from: {names}")
        # A package that both files have alike is no suspect, so the search can go on without it.
        others = [lockfiles.read(e, python) for e in ends if isinstance(e, Path) and e != file]
        optional = [
            name
            for name, requirement in declared.requirements.items()
            if declared.installed or any(o.requirements.get(name) == requirement for o in others)
        ]
        wanted = self._files.requirements(file, declared, optional)
        return Recipe(wanted, python, self._files.date(wanted), prefer)

    def _date_of(self, pin: str) -> datetime | None:
        return None if Requirement(pin).url else just_after(self.index.newest(pin))
