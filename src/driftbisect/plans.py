"""Ways to hold the rest of the stack while one package moves, best first."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from . import origins
from .index import Release
from .lab import Lab
from .resolver import just_after, latest
from .stacks import Stack


@dataclass(frozen=True)
class Plan:
    stack: Callable[[Release], Stack]
    description: str


def plans(lab: Lab, ends: Sequence[Release], needs: Sequence[str]) -> list[Plan]:
    """Nothing is resolved until a plan is asked for a stack, except for the user's own."""
    resolver, others = lab.resolver, [*lab.options.extra, *needs]
    if lab.options.origin:
        own = origins.stack(lab, needs, just_after(*ends))
        return [Plan(lambda r: origins.moved(lab, own, r.pin), f"as in {lab.options.origin}")]

    def held(anchor: Release, date: datetime | None) -> Plan:
        def fitting_both_ends(python: str) -> Stack:
            stack = resolver.dated([anchor.pin, *others], date, python)
            for end in ends:
                resolver.moved(stack, end)
            return stack

        rest = functools.cache(lambda: resolver.on_some_python(date, fitting_both_ends))
        when = f"as of {date:%Y-%m-%d}" if date else "at their newest"
        return Plan(lambda release: resolver.moved(rest(), release), when)

    def of_its_day(release: Release) -> Stack:
        date, wanted = just_after(release), [release.pin, *others]
        return resolver.on_some_python(date, lambda python: resolver.dated(wanted, date, python))

    dated = all(end.uploaded for end in ends)
    earlier, later = sorted(ends, key=lambda end: end.uploaded or 0) if dated else ends
    first = held(later, latest([just_after(*ends), *map(resolver.first_met, others)]))
    if not dated:
        return [first]
    return [first, held(earlier, just_after(earlier)), Plan(of_its_day, "as of each release")]
