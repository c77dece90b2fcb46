"""Builds the command line that shows a result again, on the same stack and with the same options.

A stack has dozens of packages. To stay short, the command pins only the main ones where a date or
the user's --from file gives the rest.
"""

import json
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.model.flags import as_flags
from driftbisect.model.library import well_known
from driftbisect.model.release import just_after, latest
from driftbisect.model.stack import Pair, Stack, is_url, name_of, unpinned
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.stacks.resolver import Resolver
from driftbisect.util import shell
from driftbisect.util.errors import Error
from driftbisect.workloads.base import Workload, requirements

# If the pins still give another stack after this many tries, every package is pinned.
MOST_ROUNDS = 3
# A stack with no more packages than this needs no date to be short.
FEW_PINS = 8
_NEVER = datetime.max.replace(tzinfo=timezone.utc)

# Pins, by the name of their package.
Pins = dict[str, str]


@dataclass(frozen=True)
class Reproducer:
    """Spells the options of this run again, with pins in place of what a search has varied."""

    stack_options: StackOptions
    probe_options: ProbeOptions
    workload: Workload
    resolver: Resolver
    # Whether the stacks are made from the --from file, and not from two that are compared.
    from_user_stack: bool
    # The file that --config names.
    matrix_file: Path | None = None

    def check(self, stack: Stack, case: str) -> str:
        """Return a `check` of the case on the stack that some pins gave."""
        return self._check(stack, case, self._pins(stack).values())

    def check_of_finding(self, stack: Stack, case: str, package: str) -> str:
        """Return a `check` of the case on a stack that a search made. `package` comes first."""
        dated = self._with_a_date(stack)

        def resolve(pins: Pins) -> Stack:
            wanted = [*pins.values(), *requirements(self.workload, [case])]
            return self.resolver.dated(wanted, dated.date, stack.python)

        pins = self._completed(dated, self._pins(dated, package), resolve)
        in_order = sorted(pins.values(), key=lambda pin: name_of(pin) != package)
        return self._check(dated if len(pins) < len(stack.versions) else stack, case, in_order)

    def bisect(self, stacks: Pair, case: str, package: str) -> str:
        """Return a `bisect` from the package's release in one stack to that in the other."""
        before, after = stacks[0], self._with_a_date(stacks[1])
        ends = [stack.versions[package] for stack in stacks]

        def resolve(pins: Pins) -> Stack:
            """`bisect` takes the other packages as of the newest of its ends and its pins."""
            releases = [self.resolver.sources.index.release(package, end) for end in ends]
            date = latest([just_after(*releases), *map(self.resolver.first_met, pins.values())])
            wanted = [*pins.values(), *requirements(self.workload, [case])]
            return self.resolver.dated(wanted, date, after.python)

        pins = self._completed(after, self._pins(after, package), resolve)
        # What differs between the two stacks has to be free to move.
        moving = {package, *before.conflicts(after)}
        added = {name: pin for name, pin in pins.items() if name not in moving}
        for requirement in self.stack_options.added:
            if name_of(requirement) != package or not _limits_version(requirement):
                added.setdefault(name_of(requirement), requirement)

        options = self._options(after)
        overrides = [pin for pin in options.overrides if name_of(pin) != package]
        options = replace(options, added=tuple(added.values()), overrides=tuple(overrides))
        return self._command(["bisect", package, *ends], options, case)

    def compare(self, stacks: Pair, case: str) -> str:
        """Return a `compare` of the two stacks, each as a list of pins in bash's `<(...)`."""
        python = stacks[0].python if stacks[0].python == stacks[1].python else None
        options = replace(self.stack_options, added=(), python=python)
        words = [self._command(["compare", "--no-blame"], options, case)]
        for stack in stacks:
            pins = list(self._pins(stack, *stack.versions).values())
            if not python:  # only a pyproject.toml can name its Python
                own = ['name="stack"', f'requires-python="=={stack.python}.*"']
                pins = ["[project]", *own, f"dependencies={json.dumps(pins)}"]
            words.append(f"<(printf '%s\\n' {' '.join(map(_quoted, pins))})")
        return " ".join(words)

    def _check(self, stack: Stack, case: str, pins: Iterable[str]) -> str:
        words = ["check", *pins]
        if stack.date:
            words += ["--as-of", stack.date.isoformat().replace("+00:00", "Z")]
        return self._command(words, self._options(stack), case)

    def _pins(self, stack: Stack, *also: str) -> Pins:
        """Pin the main packages, those of --with and `also` these. If that is too few, pin all."""
        names = [*also, *map(unpinned, self.stack_options.added)]
        if not (self.from_user_stack or self._date_gives_the_rest(stack)):
            names = [*stack.versions, *names]
        pins = {name_of(n): stack.pin(n) for n in names if name_of(n) in stack.versions}
        pins |= stack.main_pins
        is_the_hosts = self.resolver.sources.is_from_host
        return {n: pins[n] for n in sorted(pins) if not is_the_hosts(n, stack.versions[n])}

    def _with_a_date(self, stack: Stack) -> Stack:
        """Give a stack from a lock file the date at which most of its releases were the newest."""
        if stack.date or self.stack_options.from_path or len(stack.versions) <= FEW_PINS:
            return stack
        index = self.resolver.sources.index
        names = [name for name, version in stack.versions.items() if not is_url(version)]
        try:
            index.load(names)
            releases = [index.release(name, stack.versions[name]) for name in names]
        except Error:
            return stack

        # Each release is the newest from its upload until that of a higher one.
        periods = []
        for own in releases:
            higher = [other for other in index.releases(own.package) if other.version > own.version]
            ends = [r.uploaded for r in higher if r.uploaded and not r.version.is_prerelease]
            if start := just_after(own):
                periods.append((start, min(ends, default=_NEVER)))

        def number_newest_at(date: datetime) -> int:
            return sum(start <= date <= end for start, end in periods)

        dates = sorted(start for start, _ in periods)
        # A file asks for all of its packages by name, which would make each a main one.
        main = tuple(r for r in stack.recipe.requirements if name_of(r) in well_known())
        recipe = replace(stack.recipe, requirements=main)
        return replace(stack, recipe=recipe, date=max(dates, key=number_newest_at, default=None))

    def _date_gives_the_rest(self, stack: Stack) -> bool:
        """In a command with --from, the file's pins would win over the date."""
        return stack.date is not None and not self.stack_options.from_path

    def _completed(self, stack: Stack, pins: Pins, resolve: Callable[[Pins], Stack]) -> Pins:
        """Add pins until they `resolve` to the stack.

        A search keeps packages at the versions that its other stacks have. Those can differ from
        what the date alone gives.
        """
        if not self._date_gives_the_rest(stack):
            return pins
        for _ in range(MOST_ROUNDS):
            try:
                resolved = resolve(pins).versions
            except Error:
                break
            differing = [n for n, version in stack.versions.items() if resolved.get(n) != version]
            if not differing:
                return pins
            pins = self._pins(stack, *pins, *differing)
        return self._pins(stack, *stack.versions)

    def _options(self, stack: Stack) -> StackOptions:
        options = replace(self.stack_options, python=stack.python)
        if self.from_user_stack:
            # --with stays, since it is part of the stack that metrics are compared with.
            return options
        # A compared file may have overrides of its own, or pins that conflict.
        overridden = {name_of(pin) for pin in stack.recipe.overrides} & stack.versions.keys()
        overrides = [r for r in options.overrides if name_of(r) not in overridden]
        overrides += map(stack.pin, sorted(overridden))
        return replace(options, added=(), overrides=tuple(overrides))

    def _command(self, start: Sequence[str], stack_options: StackOptions, case: str) -> str:
        device = self.workload.hardware.device
        probe_options = replace(self.probe_options, device=device)
        words = ["driftbisect", *start, *as_flags(stack_options), *as_flags(probe_options)]
        workload_flags = self.workload.flags(case)
        if self.matrix_file and "--config" not in workload_flags:
            words += ["--config", str(self.matrix_file)]

        quoted, previous = self._index_variables(), ""
        for word in [*words, *workload_flags]:
            quoted.append(_quoted(word, is_command=previous == "--run"))
            previous = word
        return " ".join(quoted)

    def _index_variables(self) -> list[str]:
        """The command names neither compared file, so variables carry their indexes and links."""
        if self.from_user_stack:
            return []
        variables = self.resolver.sources.variables_for_files()
        return [f"{name}={_quoted(value)}" for name, value in variables.items()]


def _limits_version(requirement: str) -> bool:
    """Return whether the requirement limits the version, and does not only name extras."""
    parsed = Requirement(requirement)
    return bool(parsed.specifier or parsed.url)


def _quoted(word: str, is_command: bool = False) -> str:
    """Quote a word for the shell, with a variable in place of each secret."""
    if is_command:
        return shlex.quote(shell.with_variables(word))
    if "://" in word:
        return shell.with_variables(shlex.quote(word))
    return shlex.quote(word)
