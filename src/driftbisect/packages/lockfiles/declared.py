"""What a requirements file, a lock file or an environment asks for, whatever its format."""

import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from driftbisect.model.stack import exact, wheel_version
from driftbisect.packages import checkouts, credentials
from driftbisect.packages.locations import PYPI, IndexEntry, Locations, local_path
from driftbisect.util.errors import UsageError, did_you_mean

MOST_BYTES = 20_000_000
# In `requires`, this stands for the user's own project.
PROJECT = ""
# The files that say what a project requires, or that run when it is built.
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS = (
    *("unnamed", "local", "constraints", "overrides", "settings"),
    *("unread", "dynamic", "notes", "read_from"),
)


@dataclass(frozen=True)
class Local:
    """A project, a wheel or a source archive on the machine that wrote the file."""

    path: Path
    extras: frozenset[str] = frozenset()
    # The package's name, if the file gives it.
    name: str | None = field(default=None, compare=False)
    # Whether only its requirements are installed, as for uv's `package = false`.
    virtual: bool = field(default=False, compare=False)
    # Whether it holds the file or the current folder. Such a project is the job's own code.
    is_own: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return self.name or self.path.name


@dataclass(frozen=True)
class LockedFile:
    url: str
    sha256: str | None


@dataclass
class DeclaredRequirements:
    """What one file installs on this machine with one Python. Only its reader changes it."""

    python: str
    # The folder that its paths start from, and the extras or groups that were asked for.
    folder: Path = Path()
    extras: frozenset[str] = frozenset()
    # The project for which a lock file is read. That gets no extra unless it is named.
    project: str | None = None

    requirements: dict[str, Requirement] = field(default_factory=dict)
    # Addresses, as of git repositories, that do not say which package they hold.
    unnamed: list[str] = field(default_factory=list)
    local: list[Local] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    pythons: SpecifierSet = field(default_factory=SpecifierSet)
    # What .python-version says, as X.Y or X.Y.Z.
    python_version: str | None = None
    locations: Locations = field(default_factory=Locations)
    # The uv settings in the file, each of which is either applied or named in a note.
    settings: list[str] = field(default_factory=list)
    # The files of the packages that are locked without naming their index.
    files: dict[str, LockedFile] = field(default_factory=dict)
    # For each package that has any, the SHA-256 hashes of which its file must have one.
    hashes: dict[str, frozenset[str]] = field(default_factory=dict)
    # The files on this machine that were read: those that were named, and those that they include.
    read_from: list[Path] = field(default_factory=list)
    # The included addresses that were not downloaded.
    unread: list[str] = field(default_factory=list)
    # What it asks for, by package, that is left out or has a stand-in.
    unbuilt: dict[str, str] = field(default_factory=dict)
    # Why each package is left out that was taken out of its requirements.
    left_out: dict[str, str] = field(default_factory=dict)
    # For each of those that is left out only because others are: which others require it.
    brought_by: dict[str, frozenset[str]] = field(default_factory=dict)
    # The names of the packages that each one requires, if the file tells.
    requires: dict[str, frozenset[str]] = field(default_factory=dict)

    # Whether it already lists everything that its packages and local projects require.
    complete: bool = False
    # Every package of a lock file or an environment, also those that are not taken from it.
    mentioned: frozenset[str] = frozenset()
    # Whether it is an environment, which may hold what no index has, such as conda's own packages.
    installed: bool = False
    # The local projects that must be built to learn what they require.
    dynamic: list[Local] = field(default_factory=list)
    # Why it cannot be installed with this Python on this machine, if it cannot.
    unsuitable: str | None = None
    # What the user should know about how it was read. Each follows the file's name and a colon.
    notes: list[str] = field(default_factory=list)

    @property
    def lines(self) -> set[Requirement]:
        """All that the file says about versions: requirements, constraints and overrides."""
        return {*self.requirements.values(), *self.constraints, *self.overrides}

    @property
    def packages(self) -> list[Local]:
        """The local packages, without the job's own project."""
        return [local for local in self.local if not local.is_own]

    @property
    def is_empty(self) -> bool:
        return not (self.requirements or self.local or self.unnamed or self.unread)

    @property
    def suits_python(self) -> bool:
        """Whether the file gives a stack with the Python that it was read for."""
        return self.allows_python and not self.unsuitable

    @property
    def only_python(self) -> str | None:
        """The Python, as X.Y, if the file allows only one."""
        allowed = [f"3.{minor}" for minor in range(30) if _patches(f"3.{minor}", self.pythons)]
        return allowed[0] if len(allowed) == 1 else None

    @property
    def allows_python(self) -> bool:
        """Whether the file allows some patch release of the Python that it was read for."""
        return bool(_patches(self.python, self.pythons))

    @property
    def marker_facts(self) -> dict[str, str]:
        """What markers need to know about the Python: the last patch release that is allowed."""
        facts = marker_facts(self.python)
        if allowed := _patches(self.python, self.pythons):
            facts["python_full_version"] = allowed[-1]
        return facts

    def applies(self, marker: Marker | str | None, **facts: str | frozenset[str]) -> bool:
        """Return whether an environment marker holds on this machine."""
        return not marker or Marker(str(marker)).evaluate(self.marker_facts | facts)

    def add(self, requirement: Requirement, hashes: Iterable[str | None] = ()) -> None:
        """Add a requirement, or merge it with an earlier one for the same package.

        `hashes` has one such as sha256:1a2b for each file that may be installed, if that is known.
        """
        requirement, known = plain(requirement), _sha256s(hashes)
        if requirement.url and local_path(requirement.url):
            self.add_local(requirement.url, requirement.name, requirement.extras)
            return
        if not _has_valid_versions(requirement):
            # pip freeze prints such versions for Ubuntu's own packages. No installer takes them.
            self.notes.append(f"{requirement} has no valid version, and is left out.")
            self.unbuilt[requirement.name] = str(requirement.specifier).lstrip("=")
            return
        if not requirement.url:
            self.hashes |= {requirement.name: known} if known else {}
        elif len(known) == 1 and not re.search("^git|#", requirement.url):
            requirement.url += f"#sha256={min(known)}"  # which uv checks
        if earlier := self.requirements.get(requirement.name):
            requirement = _merged(earlier, requirement)
        self.requirements[requirement.name] = requirement

    def add_file(self, other: "DeclaredRequirements") -> None:
        """Add all that another file of the same stack declares."""
        for requirement in other.requirements.values():
            self.add(requirement)
        # A file that does not say what requires its packages asks for each of them itself.
        for name, required in (other.requires or {PROJECT: frozenset(other.requirements)}).items():
            self.requires[name] = self.requires.get(name, frozenset()) | required
        for name in _LISTS:
            own = getattr(self, name)
            own += [item for item in getattr(other, name) if item not in own]
        self.files |= other.files
        self.hashes |= other.hashes
        self.unbuilt |= other.unbuilt
        self.add_locations(other.locations)
        self.pythons &= other.pythons
        self.python_version = self.python_version or other.python_version
        self.mentioned |= other.mentioned
        self.installed |= other.installed

    def add_local(self, text: str, name: str | None = None, extras: Iterable[str] = ()) -> None:
        """Add a path or a file: URL, which may end in extras."""
        path, own_extras = split_extras(str(local_path(text) or text))
        local = self.local_at(path, own_extras.union(extras), name)
        version = wheel_version(local.path.as_uri())
        if version and not local.path.exists():
            # A wheel's name says which release it is.
            pin = Requirement(f"{local.path.name.partition('-')[0]}=={version}")
            self.notes.append(f"{local.path} is not on this machine, so {pin} stands in for it.")
            self.add(pin)
            self.unbuilt[canonicalize_name(pin.name)] = str(local.path)
        elif local not in self.local:
            self.local.append(local)

    def add_locations(self, locations: Locations) -> None:
        """Add places to look in, after those that the file has already named."""
        self.locations = self.locations.over(locations)

    def tie(self, name: str, url: str) -> None:
        """Say that a locked package comes from this index or list of files."""
        folder = local_path(url)
        if folder and not folder.exists():
            self.notes.append(f"{folder} is not on this machine, so the usual index stands in.")
            self.unbuilt[canonicalize_name(name)] = url
            return
        flat = url.endswith((".html", ".htm")) or url in self.locations.links
        flat = flat or bool(folder and not (folder / name).is_dir())
        # What the file does not lock, such as a later release's new dependency, may be there too.
        entries = () if url == PYPI else (IndexEntry(url, flat=flat, fallback=True),)
        ties = dict(self.locations.ties) | {canonicalize_name(name): url}
        self.locations = Locations(ties=tuple(ties.items())).over(self.locations)
        self.add_locations(Locations(entries))

    def local_at(self, text: str, extras: frozenset[str], name: str | None) -> Local:
        """Describe the project at a path. A package has the content of the file's own revision."""
        path = self._find(text)
        place, folder = checkouts.in_work_tree(path), self.folder.resolve()
        checkout = checkouts.holding(folder)
        if any(p.is_relative_to(place) for p in (Path.cwd(), checkouts.in_work_tree(folder))):
            return Local(checkout.in_copy(place) if checkout else place, extras, name, is_own=True)
        return Local(checkouts.content(path), extras, name)

    def locate(self, text: str) -> Path:
        """Find a file or a folder, with the content of the file's own revision."""
        return checkouts.content(self._find(text))

    def _find(self, text: str) -> Path:
        """pip starts a path from the current folder, and people often mean the file's."""
        path, folder = Path(text).expanduser(), self.folder.resolve()
        beside, current = folder / path, Path.cwd()
        if checkout := checkouts.holding(folder):
            if path.is_absolute():
                return checkout.in_copy(path)
            current = checkout.in_copy(current)
        if text == ".":
            is_meant = any((beside / name).exists() for name in ("setup.py", "pyproject.toml"))
        else:
            is_meant = beside.exists() or checkouts.content(beside).exists()
        return beside if is_meant else current / path

    def file_of(self, project: Local) -> Path | None:
        """Return the project's own file, such as its setup.py, if that is what the user named."""
        files = (file for file in self.read_from if file.name in PROJECT_FILES)
        return next((file for file in files if file.parent == project.path), None)

    def require_extras(self, offered: Iterable[str]) -> None:
        require_extras(self.extras, offered)

    def note_default_extras(self, taken: Iterable[str], left_out: Iterable[str] = ()) -> None:
        """Tell the user which extras and groups of a lock file count when none was named."""
        if names := ", ".join(sorted(taken)):
            self.notes.append(
                f"no extra or group was named, so these are installed too: {names}. "
                "To choose, add them to the file's name, as in 'uv.lock[train]'."
            )
        if names := ", ".join(sorted(left_out)):
            self.notes.append(
                f"these extras or groups conflict, and are left out: {names}. "
                "To choose one, add it to the file's name, as in 'uv.lock[train]'."
            )


def require_extras(asked: frozenset[str], offered: Iterable[str]) -> None:
    """Refuse an extra or a group that a file does not have."""
    names = sorted(offered)
    for extra in sorted(asked.difference(names)):
        hint = did_you_mean(extra, names) or f" It has: {', '.join(names) or 'none'}."
        raise ValueError(f"it has no extra called {extra}.{hint}")


def plain(requirement: Requirement) -> Requirement:
    """Return a copy with a canonical name, no marker, and no login in its address."""
    copy = Requirement(credentials.strip(str(requirement)))
    copy.name, copy.marker = canonicalize_name(copy.name), None
    return copy


def split_extras(text: str) -> tuple[str, frozenset[str]]:
    """Split a path such as .[train,gpu] into the path and its extras."""
    match = re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", text.strip())
    path, names = match.groups() if match and not Path(text).exists() else (text, "")
    return path, frozenset(map(canonicalize_name, re.findall(r"[\w.-]+", names)))


def marker_facts(python: str) -> dict[str, str]:
    """Return what markers need to know about a Python of version X.Y."""
    # The patch release is not known yet, and an early one is seldom installed.
    return {"python_version": python, "python_full_version": f"{python}.99"}


def git_url(repository: str, commit: str, subdirectory: str | None) -> str:
    url = f"git+{repository.removeprefix('git+')}@{commit}"
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a lock file.")
        return decode(file.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


@functools.lru_cache(8)
def parse_toml(text: str) -> dict[str, Any]:
    """Parse a lock file once for all Pythons. The answer must not be changed."""
    return tomli.loads(text)


def decode(data: bytes) -> str:
    # PowerShell saves `pip freeze` as UTF-16.
    return data.decode(json.detect_encoding(data), errors="replace")


@functools.cache
def _patches(python: str, allowed: SpecifierSet) -> list[str]:
    """List the patch releases, as X.Y.Z, that a Python of version X.Y may have."""
    return list(allowed.filter(f"{python}.{patch}" for patch in range(100)))


def _sha256s(hashes: Iterable[str | None]) -> frozenset[str]:
    """Return the hashes without their prefix, or none unless all of them are SHA-256."""
    found = [re.fullmatch(r"sha256:(\w+)", text or "") for text in hashes]
    return frozenset(match[1].lower() for match in found if match) if all(found) else frozenset()


def _has_valid_versions(requirement: Requirement) -> bool:
    try:
        exact(requirement)
    except InvalidVersion:
        return False
    return True


def _merged(earlier: Requirement, later: Requirement) -> Requirement:
    pins = [exact(earlier), exact(later)]
    two_versions = all(pins) and not any(
        pin and pin in earlier.specifier & later.specifier for pin in pins
    )
    two_addresses = earlier.url and later.url and earlier.url != later.url
    if two_versions or two_addresses:
        raise ValueError(f"it has both {earlier} and {later}. Keep one.")
    later.extras |= earlier.extras
    later.url = later.url or earlier.url
    later.specifier = SpecifierSet() if later.url else later.specifier & earlier.specifier
    return later
