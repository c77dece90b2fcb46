"""Builds the stacks between an old one and a new one, in which only some packages are upgraded."""

import contextlib
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from driftbisect.model.library import well_known
from driftbisect.model.release import latest
from driftbisect.model.stack import PYTHON, Pair, Recipe, Stack, is_project, is_url
from driftbisect.packages.lockfiles.declared import marker_facts

# The names of the packages that are as in the new stack. PYTHON may be among them.
Upgraded = frozenset[str]


def changed_packages(stacks: Pair) -> Upgraded:
    old, new = stacks
    names = {PYTHON, *old.versions, *new.versions}
    return frozenset(name for name in names if old.version_of(name) != new.version_of(name))


class PartialUpgrades:
    def __init__(self, stacks: Pair, installed: Iterable[Mapping[str, Distribution]]) -> None:
        """`installed` has the metadata of each stack's packages, by name."""
        self.stacks = stacks
        self.changed = changed_packages(stacks)
        # For each package, the others that must be upgraded with it.
        self._forces: dict[str, set[str]] = {name: set() for name in self.changed}
        # The packages whose version breaks a requirement even in its own stack.
        self._conflicting: set[str] = set()
        for own, other, packages in zip(stacks, stacks[::-1], installed, strict=True):
            for user, requirement in _requirements(packages, own.python):
                name = canonicalize_name(requirement.name)
                if not _is_met(requirement, own):
                    self._conflicting.add(name)
                elif self.changed >= {user, name} and not _is_met(requirement, other):
                    upgraded, forced = (name, user) if own is stacks[0] else (user, name)
                    self._forces[upgraded].add(forced)

    def closure(self, names: Iterable[str]) -> Upgraded:
        """Return these packages, and all that must be upgraded with them."""
        upgraded = list(names)
        for name in upgraded:
            upgraded += self._forces[name].difference(upgraded)
        return frozenset(upgraded)

    def order(self) -> list[str]:
        """List each package after those that it forces. Among equals, a well-known one is first.

        Python is the last of its equals, since old releases often have no wheel for a new one.
        """
        return sorted(
            self.changed,
            key=lambda n: (len(self.closure([n])), n == PYTHON, n not in well_known(), n),
        )

    def stack(self, upgraded: Upgraded) -> Stack:
        """Return the old stack, with these packages as in the new one."""
        old, new = self.stacks
        taken = {name: version for name, version in new.versions.items() if name in upgraded}
        partial = Stack(old.recipe, old.without(*upgraded).versions | taken)
        # The recipe leaves releases unpinned, so that a search can go on to move one of them.
        loose = {
            name: partial.pin(name) if is_url(version) else name
            for name, version in sorted(partial.versions.items())
            if not is_project(version)
        }
        recipe = Recipe(
            requirements=tuple(loose[name] for name in loose if name in well_known()),
            python=new.python if PYTHON in upgraded else old.python,
            as_of=latest([old.recipe.as_of, new.recipe.as_of]) if upgraded else old.recipe.as_of,
            secondary=tuple(loose[name] for name in loose if name not in well_known()),
            overrides=tuple(partial.pin(name) for name in loose if name in self._conflicting),
            local=tuple(one for one in sorted(partial.versions.items()) if is_project(one[1])),
            without=tuple(sorted({*old.recipe.without, *new.recipe.without})),
        )
        return Stack(recipe, partial.versions)


def _requirements(
    packages: Mapping[str, Distribution], python: str
) -> list[tuple[str, Requirement]]:
    """List what each package requires, also through the extras that other packages ask it for."""
    visits = [(name, "") for name in packages]
    found: list[tuple[str, Requirement]] = []
    for user, package in packages.items():
        for allowed in package.metadata.get_all("Requires-Python") or []:
            with contextlib.suppress(InvalidRequirement):
                found.append((user, Requirement(PYTHON + allowed)))
    for user, extra in visits:
        for requirement in map(Requirement, packages[user].requires or []):
            marker, name = requirement.marker, canonicalize_name(requirement.name)
            if not marker or marker.evaluate({**marker_facts(python), "extra": extra}):
                found.append((user, requirement))
                asked = [(name, more) for more in requirement.extras if name in packages]
                visits += [visit for visit in asked if visit not in visits]
    return found


def _is_met(requirement: Requirement, stack: Stack) -> bool:
    if requirement.name == PYTHON:
        return any(f"{stack.python}.{patch}" in requirement.specifier for patch in (0, 99))
    version = stack.versions.get(canonicalize_name(requirement.name))
    if version is None:
        return False
    return is_url(version) or requirement.specifier.contains(version, prereleases=True)
