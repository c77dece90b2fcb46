"""Stacks between a good and a bad one: the good one, with some packages moved to the bad one's."""

from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .index import WELL_KNOWN
from .isolation import Pair
from .lockfiles.listing import facts_of
from .resolver import latest
from .stacks import Recipe, Stack, is_url

Moved = frozenset[str]


def changed(stacks: Pair) -> Moved:
    good, bad = (stack.versions for stack in stacks)
    return frozenset(name for name in good.keys() | bad.keys() if good.get(name) != bad.get(name))


class Mixes:
    def __init__(self, stacks: Pair, installed: Iterable[Mapping[str, Distribution]]) -> None:
        self.stacks = stacks
        self.changed = changed(stacks)
        # What moving each package forces to move.
        self._forces: dict[str, set[str]] = {name: set() for name in self.changed}
        # Those whose version some package objects to, even in its own stack.
        self._contested: set[str] = set()
        for own, other, packages in zip(stacks, stacks[::-1], installed, strict=True):
            for user, requirement in _requirements(packages, own.python):
                name = canonicalize_name(requirement.name)
                if not _met(requirement, own):
                    self._contested.add(name)
                elif user in self.changed and not _met(requirement, other):
                    mover, forced = (name, user) if own is stacks[0] else (user, name)
                    self._forces[mover].add(forced)

    def closure(self, names: Iterable[str]) -> Moved:
        moved = list(names)
        for name in moved:
            moved += self._forces[name].difference(moved)
        return frozenset(moved)

    def order(self) -> list[str]:
        """Each after all that it forces. Of those tied together, a well-known one leads."""
        return sorted(self.changed, key=lambda n: (len(self.closure([n])), n not in WELL_KNOWN, n))

    def stack(self, moved: Moved) -> Stack:
        good, bad = self.stacks
        taken = {name: version for name, version in bad.versions.items() if name in moved}
        mix = Stack(good.recipe, good.without(*moved).versions | taken)
        loose = {
            n: mix.pin(n) if is_url(version) else n for n, version in sorted(mix.versions.items())
        }
        recipe = Recipe(
            requirements=tuple(loose[name] for name in loose if name in WELL_KNOWN),
            python=good.python,
            as_of=latest([good.recipe.as_of, bad.recipe.as_of] if moved else [good.recipe.as_of]),
            lesser=tuple(loose[name] for name in loose if name not in WELL_KNOWN),
            overrides=tuple(mix.pin(name) for name in loose if name in self._contested),
        )
        return Stack(recipe, mix.versions)


def _requirements(
    packages: Mapping[str, Distribution], python: str
) -> list[tuple[str, Requirement]]:
    """Of each package, and of the extras that other packages ask it for."""
    visits, found = [(name, "") for name in packages], []
    for user, extra in visits:
        for requirement in map(Requirement, packages[user].requires or []):
            marker, name = requirement.marker, canonicalize_name(requirement.name)
            if not marker or marker.evaluate({**facts_of(python), "extra": extra}):
                found.append((user, requirement))
                asked = [(name, more) for more in requirement.extras if name in packages]
                visits += [visit for visit in asked if visit not in visits]
    return found


def _met(requirement: Requirement, stack: Stack) -> bool:
    version = stack.versions.get(canonicalize_name(requirement.name))
    return version is not None and (
        is_url(version) or requirement.specifier.contains(version, True)
    )
