"""A stack is a Python version and a complete set of pinned packages."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

# A commit of a branch counts as newer than every release.
_UNRELEASED = "9999"
# Stands for the version of a package that a stack does not have.
ABSENT = "absent"
# Stands for the version of a package that is asked for by its name alone.
ANY = "any"
# The name of the interpreter among the packages that can change.
PYTHON = "python"
# In the address of a project on this machine, a hash of its files follows this.
CONTENT = "#content="


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def is_url(version: str) -> bool:
    """Return whether a stack's version of a package is the address of a commit or a file."""
    return "://" in version


def is_project(version: str) -> bool:
    """Return whether a stack's version of a package is the address of a local project."""
    return CONTENT in version


def wheel_version(url: str) -> Version | None:
    """Return the version in the name of a wheel, or None if the address is no wheel's."""
    try:
        return parse_wheel_filename(unquote(urlsplit(url).path.rpartition("/")[2]))[1]
    except InvalidWheelFilename:
        return None


def exact(requirement: Requirement) -> Version | None:
    """Return the one version that the requirement pins, if it pins one."""
    pins = [clause.version for clause in requirement.specifier if clause.operator in ("==", "===")]
    return next((Version(pin) for pin in pins if not pin.endswith("*")), None)


def asked_version(requirement: Requirement) -> str:
    """Return the address, the version or the range that the requirement asks for."""
    return requirement.url or str(exact(requirement) or requirement.specifier) or ANY


def unpinned(requirement: str) -> str:
    """Return the requirement's name and extras, without its version or address."""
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
    # The many other packages of the user's file. Reports do not name them among the main pins.
    secondary: tuple[str, ...] = ()
    # Requirements that take the place of what other packages require.
    overrides: tuple[str, ...] = ()
    # Limits on packages that are installed only if something requires them.
    constraints: tuple[str, ...] = ()
    # The name and the address of each package on this machine. What it requires is listed above.
    local: tuple[tuple[str, str], ...] = ()
    # The packages that are left out, unless they are among the requirements.
    without: tuple[str, ...] = ()

    @property
    def wanted(self) -> tuple[str, ...]:
        """All the requirements."""
        return (*self.requirements, *self.secondary)


@dataclass(frozen=True)
class Stack:
    recipe: Recipe
    # Each package's version, or the URL of a commit or a file.
    versions: dict[str, str]
    # The date of the packages that nothing has moved.
    date: datetime | None = None
    # The packages that come from a place with no upload times, so that no date limits them.
    undated: tuple[str, ...] = ()
    # What the stack's file asks for where the stack lacks it, or has something else in its place.
    unbuilt: dict[str, str] = field(default_factory=dict)
    # For each of those that is left out only because others are: which others require it.
    brought_by: dict[str, frozenset[str]] = field(default_factory=dict)

    @property
    def python(self) -> str:
        return self.recipe.python

    @property
    def pins(self) -> tuple[str, ...]:
        return tuple(self.pin(name) for name in sorted(self.versions))

    @property
    def main_pins(self) -> dict[str, str]:
        """The pins of the packages that were asked for by name, and of torch."""
        asked = [r for r in self.recipe.requirements if r not in ("numpy", "setuptools")]
        spellings = sorted(map(unpinned, [*asked, "torch"]))
        return {name_of(s): self.pin(s) for s in spellings if name_of(s) in self.versions}

    def pin(self, name: str) -> str:
        version = self.versions[name.partition("[")[0]]
        return f"{name} @ {version}" if is_url(version) else f"{name}=={version}"

    def version(self, name: str) -> Version | None:
        """Return the package's version, also where it is pinned to a wheel's address."""
        found = self.versions.get(name)
        if found and is_url(found):
            return wheel_version(found) or Version(_UNRELEASED)
        return Version(found) if found else None

    def version_of(self, name: str) -> str:
        """Return the version of a package or of PYTHON, as reports give it."""
        version = self.python if name == PYTHON else self.versions.get(name, ABSENT)
        return f"local-{version.partition(CONTENT)[2][:9]}" if is_project(version) else version

    def without(self, *names: str) -> "Stack":
        kept = {name: version for name, version in self.versions.items() if name not in names}
        return replace(self, versions=kept)

    def conflicts(self, other: "Stack") -> list[str]:
        """List the packages that both stacks hold, at different versions."""
        shared = sorted(self.versions.keys() & other.versions.keys())
        return [name for name in shared if self.versions[name] != other.versions[name]]

    def same(self, other: "Stack") -> bool:
        return (self.python, self.versions) == (other.python, other.versions)


Pair = tuple[Stack, Stack]


def pythons_of(pair: Pair) -> str:
    """Name the Python of both stacks, as in "Python 3.11" or "Python 3.11 -> 3.12"."""
    return "Python " + " -> ".join(dict.fromkeys(stack.python for stack in pair))


def changes(old: Stack, new: Stack, but: str = "") -> list[str]:
    """List the differences, as in "torch 2.5.1 -> 2.6.0", `but` that of one package."""
    return [
        f"{'Python' if name == PYTHON else name} {old.version_of(name)} -> {new.version_of(name)}"
        for name in [PYTHON, *sorted({*old.versions, *new.versions})]
        if name != but and old.version_of(name) != new.version_of(name)
    ]


def unbuilt_changes(pair: Pair) -> dict[str, tuple[str, str]]:
    """Return the changes between two files that no run on their stacks can test, by package.

    Either both stacks have the same in the package's place, or one of them lacks it.
    """
    found = {}
    for name in sorted({*pair[0].unbuilt, *pair[1].unbuilt}):
        before, after = (stack.unbuilt.get(name, stack.version_of(name)) for stack in pair)
        is_alike = pair[0].version_of(name) == pair[1].version_of(name)
        is_lacking = any(name in s.unbuilt and s.version_of(name) == ABSENT for s in pair)
        if before != after and (is_alike or is_lacking):
            found[name] = before, after
    return found


def upgrade_changes(pair: Pair) -> dict[str, tuple[str, str]]:
    """Return both versions of each package that an upgrade changes, whether it is built or not.

    A package that both files lock alike has not changed, even if only one stack leaves it out.
    """
    found = unbuilt_changes(pair)
    for name in {PYTHON, *pair[0].versions, *pair[1].versions}.difference(found):
        before, after = (stack.version_of(name) for stack in pair)
        locked = {s.unbuilt[name] if name in s.brought_by else s.version_of(name) for s in pair}
        if before != after and len(locked) > 1:
            found[name] = before, after
    return dict(sorted(found.items()))
