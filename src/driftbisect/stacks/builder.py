"""Answers which stack goes with some pins, with the user's files or with a date."""

from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import Requirement

from driftbisect.environments.venvs import Environments
from driftbisect.model.recorder import Recorder
from driftbisect.model.release import Release, just_after, latest
from driftbisect.model.stack import Pair, Stack, exact, name_of
from driftbisect.model.variant import Variant
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks import holding
from driftbisect.stacks.holding import HoldingStrategy
from driftbisect.stacks.left_out import LeftOut
from driftbisect.stacks.local_packages import LocalPackages
from driftbisect.stacks.options import StackOptions
from driftbisect.stacks.pair_builder import PairBuilder
from driftbisect.stacks.resolver import Resolver
from driftbisect.stacks.stack_source import FileOrDate, StackSource
from driftbisect.stacks.user_stack import UserStack
from driftbisect.util.text import some

OldAndNew = tuple[StackSource | FileOrDate, StackSource | FileOrDate]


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
        left_out = LeftOut.chosen(options, resolver.hardware)
        self.local_packages = LocalPackages(environments, left_out)
        self._recorder = recorder
        self._user_stack = None
        if file := options.from_path:
            self._user_stack = UserStack(
                file, options.extra, resolver, self.local_packages, recorder
            )

    def for_pins(
        self, pins: Sequence[str], needs: Sequence[str], as_of: datetime | None = None
    ) -> Stack:
        """Return the stack with these pins and the packages that the workload `needs`.

        With no date given, the other packages are as of the newest pin.
        """
        self.index.require([*pins, *self.options.extra])
        needs = self._obtainable(needs)
        if self._user_stack:
            stack = self._user_stack.stack(needs, *filter(None, [as_of]))
            for pin in pins:
                stack = self._user_stack.moved(stack, pin, as_of)
            return stack

        if pins and not as_of:
            self._note_no_date([self.index.newest(p) for p in pins if not Requirement(p).url])
            extra_dates = map(self.resolver.first_met, self.options.extra)
            as_of = latest([*map(self._date_of, pins), *extra_dates])
        wanted = [*pins, *self.options.extra, *needs]
        stack = self.resolver.on_some_python(
            as_of, lambda python: self.resolver.dated(wanted, as_of, python)
        )
        self._note_undated(stack)
        return stack

    def variant(self, stack: Stack, pins: Sequence[str]) -> Variant:
        """Put the first pin into the overlay, since it is likely to differ in the next run."""
        subjects = frozenset(stack.versions).intersection(map(name_of, pins))
        is_a_release = pins and name_of(pins[0]) in subjects and not Requirement(pins[0]).url
        if not is_a_release or self.index.matching(pins[0])[-1].compiled:
            return Variant(stack, subjects=subjects)
        return Variant(stack, frozenset([name_of(pins[0])]), subjects=subjects)

    def for_range(self, ends: Sequence[Release], needs: Sequence[str]) -> list[HoldingStrategy]:
        """Return the ways to give each release between the ends a stack, best first."""
        needs = self._obtainable(needs)
        if user_stack := self._user_stack:
            start = user_stack.stack(needs, just_after(*ends))
            description = f"as in {user_stack.file}"
            return [HoldingStrategy(lambda r: user_stack.moved(start, r.pin), description)]
        self._note_no_date(ends)
        others = [*self.options.extra, *needs]
        return holding.by_date(self.resolver, ends, others, self._note_undated)

    def pair_from(
        self, sources: OldAndNew, needs: Sequence[str], add_missing: bool = False
    ) -> Pair:
        """Return the old stack and the new. What neither file lists is kept alike if possible.

        A date's stack has the packages that the workload `needs`. With `add_missing`, so has a
        file's: those that it lacks are added, at the same version on both stacks if possible.
        """
        pair = self._pair_builder(sources).stacks(self._obtainable(needs), add_missing)
        for stack in pair:
            if stack.date:  # a file has notes of its own
                self._note_undated(stack)
        return pair

    def packages_of(self, sources: OldAndNew) -> tuple[frozenset[str], frozenset[str]]:
        """Return the names of the packages that each stack holds, indirect ones included."""
        old, new = self._pair_builder(sources).stacks([], add_missing=False)
        return frozenset(old.versions), frozenset(new.versions)

    def _pair_builder(self, sources: OldAndNew) -> PairBuilder:
        self.index.require(self.options.extra)
        named = StackSource.of(sources[0]), StackSource.of(sources[1])
        return PairBuilder(
            named,
            self.options.extra,
            self._user_stack,
            self.resolver,
            self.local_packages,
            self._recorder,
        )

    def _obtainable(self, needs: Sequence[str]) -> list[str]:
        """Leave out what --without names, and what the wheelhouse lacks, as it may be older."""
        needs = [need for need in needs if name_of(need) not in self.options.without]
        if not self.sources.wheelhouse:
            return list(needs)
        held = {name for name, _ in self.sources.wheelhouse.wheels()}
        held.update(self.sources.host.versions if self.sources.host else ())
        if lacking := [name for name in needs if name_of(name) not in held]:
            self._recorder.note(
                f"The wheelhouse has no {', '.join(lacking)}, so the cases that need that are "
                "skipped. To add it, run this command with `prefetch` before it."
            )
        return [name for name in needs if name not in lacking]

    def _note_undated(self, stack: Stack) -> None:
        """Say which packages the stack's date does not limit."""
        pinned = [r for r in (*stack.recipe.wanted, *stack.recipe.prefer) if exact(Requirement(r))]
        held = set(map(name_of, pinned))
        loose = [stack.pin(name) for name in stack.undated if name not in held]
        if loose and stack.recipe.as_of:
            self._recorder.note(
                f"Their index gives no upload times, so these may be newer than the stack's date: "
                f"{some(loose, 8)}. Pin them to choose."
            )

    def _note_no_date(self, releases: Sequence[Release]) -> None:
        if undated := [str(release) for release in releases if not release.uploaded]:
            self._recorder.note(
                f"The index gives no upload time for {' or '.join(undated)}, so packages that "
                "nothing pins are at their newest. Hold them with --with or --from."
            )

    def _date_of(self, pin: str) -> datetime | None:
        return None if Requirement(pin).url else just_after(self.index.newest(pin))
