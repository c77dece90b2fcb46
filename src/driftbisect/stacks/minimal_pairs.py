"""Builds stacks that differ in as few packages as their requirements allow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from driftbisect.model.release import Release, latest
from driftbisect.model.stack import Pair, Stack
from driftbisect.packages.index import Index
from driftbisect.stacks.resolver import Resolver
from driftbisect.util.errors import Unbuildable, UsageError


@dataclass(frozen=True, eq=False)
class Step:
    """One stack on the way from one stack to another."""

    stack: Stack
    # The releases from and to which one package moved to give this stack.
    moves: tuple[Release, Release] | None = None

    def __str__(self) -> str:
        return f"with {self.moves[1].pin}" if self.moves else "on a neighbouring stack"


def minimal_pairs(
    resolver: Resolver, releases: tuple[Release, Release], stacks: Pair
) -> Iterator[Pair]:
    """Yield pairs of stacks that differ only in the two releases, as far as that is possible.

    The other packages are taken from the later release's stack, and then from the earlier one's.
    """
    same_python = stacks[0].python == stacks[1].python
    if same_python and stacks[0].conflicts(stacks[1]) == [releases[0].package]:
        yield _with_same_packages(*stacks)
        return
    with contextlib.suppress(Unbuildable):
        before = resolver.moved(stacks[1], releases[0])
        yield _with_same_packages(before, resolver.moved(before, releases[1]))
    with contextlib.suppress(Unbuildable):
        after = resolver.moved(stacks[0], releases[1])
        yield _with_same_packages(resolver.moved(after, releases[0]), after)


def _with_same_packages(one: Stack, other: Stack) -> Pair:
    """Add to each stack what only the other has, since a package's presence can change a result."""
    as_of = latest([one.recipe.as_of, other.recipe.as_of])

    def padded(stack: Stack, donor: Stack) -> Stack:
        recipe = replace(stack.recipe, as_of=as_of)
        return replace(stack, recipe=recipe, versions=donor.versions | stack.versions)

    return padded(one, other), padded(other, one)


def steps(resolver: Resolver, index: Index, start: Stack, end: Stack) -> list[Step]:
    """Return the stacks from `start` to `end`, moving one package at a time.

    The main packages move first, and take along those that they require.
    """
    chain = [Step(start)]
    for name in sorted(start.conflicts(end), key=lambda name: name not in end.main_pins):
        stack = chain[-1].stack
        if name in stack.conflicts(end):
            with contextlib.suppress(Unbuildable, UsageError):
                old, new = (index.release(name, s.versions[name]) for s in (stack, end))
                chain.append(Step(resolver.moved(stack, new), (old, new)))
    return chain if chain[-1].stack.same(end) else [*chain, Step(end)]
