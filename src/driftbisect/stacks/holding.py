"""Ways to hold the other packages still while one package moves through its releases."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from driftbisect.model.release import Release, just_after, latest
from driftbisect.model.stack import Stack
from driftbisect.stacks.resolver import Resolver


@dataclass(frozen=True)
class HoldingStrategy:
    # Gives the stack on which to try a release.
    stack: Callable[[Release], Stack]
    # Completes the sentence "The other packages are ...".
    description: str


def by_date(
    resolver: Resolver,
    ends: Sequence[Release],
    others: Sequence[str],
    inspect: Callable[[Stack], None],
) -> list[HoldingStrategy]:
    """Hold the `others` as of the later end, else of the earlier end, else of each release.

    Nothing is resolved until a strategy is asked for a stack. `inspect` is shown each stack that
    a date has chosen.
    """

    def held_at(anchor: Release, date: datetime | None) -> HoldingStrategy:
        def fitting_both_ends(python: str) -> Stack:
            stack = resolver.dated([anchor.pin, *others], date, python)
            for end in ends:
                resolver.moved(stack, end)
            inspect(stack)
            return stack

        rest = functools.cache(lambda: resolver.on_some_python(date, fitting_both_ends))
        when = f"as of {date:%Y-%m-%d}" if date else "at their newest"
        return HoldingStrategy(lambda release: resolver.moved(rest(), release), when)

    def of_its_own_date(release: Release) -> Stack:
        date, wanted = just_after(release), [release.pin, *others]
        stack = resolver.on_some_python(date, lambda python: resolver.dated(wanted, date, python))
        inspect(stack)
        return stack

    if not all(end.uploaded for end in ends):
        return [held_at(ends[-1], None)]
    earlier, later = sorted(ends, key=lambda end: end.uploaded or 0)
    return [
        held_at(later, latest([just_after(*ends), *map(resolver.first_met, others)])),
        held_at(earlier, just_after(earlier)),
        HoldingStrategy(of_its_own_date, "as of each release"),
    ]
