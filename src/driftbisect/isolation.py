"""Builds stacks that differ in as little as their requirements allow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .errors import Unbuildable, UsageError
from .index import Index, Release
from .resolver import Resolver, latest
from .stacks import Stack

Pair = tuple[Stack, Stack]
ABSENT = "absent"


@dataclass(frozen=True, eq=False)
class Step:
    stack: Stack
    # The releases from and to which one package moved to give this stack.
    moves: tuple[Release, Release] | None = None

    def __str__(self) -> str:
        return f"with {self.moves[1].pin}" if self.moves else "on a neighbouring stack"


def twins(resolver: Resolver, sides: tuple[Release, Release], stacks: Pair) -> Iterator[Pair]:
    """A stack for each side, with the rest taken from the later side and then the earlier."""
    if stacks[0].python == stacks[1].python and stacks[0].conflicts(stacks[1]) == [
        sides[0].package
    ]:
        yield _merged(*stacks)
        return
    with contextlib.suppress(Unbuildable):
        before = resolver.moved(stacks[1], sides[0])
        yield _merged(before, resolver.moved(before, sides[1]))
    with contextlib.suppress(Unbuildable):
        after = resolver.moved(stacks[0], sides[1])
        yield _merged(resolver.moved(after, sides[0]), after)


def _merged(one: Stack, other: Stack) -> Pair:
    """Give each what only the other requires: a package's mere presence can change a result."""
    as_of = latest([one.recipe.as_of, other.recipe.as_of])

    def padded(stack: Stack, donor: Stack) -> Stack:
        recipe = replace(stack.recipe, as_of=as_of)
        return replace(stack, recipe=recipe, versions=donor.versions | stack.versions)

    return padded(one, other), padded(other, one)


def steps(resolver: Resolver, index: Index, start: Stack, end: Stack) -> list[Step]:
    """From one stack to the other, a package at a time. The main packages go first, and take
    along those that are tied to them."""
    chain = [Step(start)]
    for name in sorted(start.conflicts(end), key=lambda name: name not in end.main_pins):
        stack = chain[-1].stack
        if name in stack.conflicts(end):
            with contextlib.suppress(Unbuildable, UsageError):
                old, new = (index.release(name, s.versions[name]) for s in (stack, end))
                chain.append(Step(resolver.moved(stack, new), (old, new)))
    return chain if chain[-1].stack.same(end) else [*chain, Step(end)]


def changes(one: Stack, other: Stack) -> list[str]:
    old, new = ({"Python": stack.python, **stack.versions} for stack in (one, other))
    return [
        f"{name} {old.get(name, ABSENT)} -> {new.get(name, ABSENT)}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
