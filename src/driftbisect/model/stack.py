"""A stack is a Python version and a complete set of pinned packages."""

from dataclasses import dataclass, replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

# A commit of a branch counts as newer than every release.
_UNRELEASED = "9999"


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def is_url(version: str) -> bool:
    """In a stack, an address takes the place of a version for a commit or a file."""
    return "://" in version


def exact(requirement: Requirement) -> Version | None:
    pins = [clause.version for clause in requirement.specifier if clause.operator in ("==", "===")]
    return next((Version(pin) for pin in pins if not pin.endswith("*")), None)


def unpinned(requirement: str) -> str:
    parsed = Requirement(requirement)
    extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
    return canonicalize_name(parsed.name) + extras


@dataclass(frozen=True)
class Recipe:
    """What to resolve. Packages in `prefer` keep their version unless a requirement forbids it."""

    requirements: tuple[str, ...]
    python: str
    as_of: datetime | None
    prefer: tuple[str, ...] = ()
    # From a lock file: its many lesser packages, and its pins that other packages object to.
    lesser: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.requirements, *self.lesser)


@dataclass(frozen=True)
class Stack:
    recipe: Recipe
    # Each package's version, or a URL that names a commit.
    versions: dict[str, str]
    # The date of the packages that nothing has moved.
    date: datetime | None = None

    @property
    def python(self) -> str:
        return self.recipe.python

    @property
    def pins(self) -> tuple[str, ...]:
        return tuple(self.pin(name) for name in sorted(self.versions))

    @property
    def main_pins(self) -> dict[str, str]:
        """By name, the packages that someone asked for, and torch."""
        asked = [r for r in self.recipe.requirements if r not in ("numpy", "setuptools")]
        spellings = sorted(map(unpinned, [*asked, "torch"]))
        return {name_of(s): self.pin(s) for s in spellings if name_of(s) in self.versions}

    def pin(self, name: str) -> str:
        version = self.versions[name.partition("[")[0]]
        return f"{name} @ {version}" if is_url(version) else f"{name}=={version}"

    def version(self, name: str) -> Version | None:
        found = self.versions.get(name)
        return Version(_UNRELEASED if is_url(found) else found) if found else None

    def without(self, *names: str) -> "Stack":
        kept = {name: version for name, version in self.versions.items() if name not in names}
        return replace(self, versions=kept)

    def conflicts(self, other: "Stack") -> list[str]:
        """The packages that both hold, at different versions."""
        shared = sorted(self.versions.keys() & other.versions.keys())
        return [name for name in shared if self.versions[name] != other.versions[name]]

    def same(self, other: "Stack") -> bool:
        return (self.python, self.versions) == (other.python, other.versions)


Pair = tuple[Stack, Stack]

# Stands for the version of a package that a stack does not have.
ABSENT = "absent"


def changes(old: Stack, new: Stack) -> list[str]:
    """List the differences, as in "torch 2.5.1 -> 2.6.0"."""
    before, after = ({"Python": stack.python, **stack.versions} for stack in (old, new))
    return [
        f"{name} {before.get(name, ABSENT)} -> {after.get(name, ABSENT)}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]
