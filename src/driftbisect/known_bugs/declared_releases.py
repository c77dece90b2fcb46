"""Finds what a stack's file or date says about each package of the list of known bugs.

Nothing is resolved or installed. So a package counts as absent only where the file shows that it
is, and wherever its release cannot be told, it is not judged.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from driftbisect.known_bugs.bug_list import Bug, BugList
from driftbisect.model.judgement import NotJudged
from driftbisect.packages import lockfiles
from driftbisect.packages.lockfiles import DeclaredRequirements

# What each package may be, as where Pythons differ. A package that is not in it is absent.
ByPackage = dict[str, list[Requirement | NotJudged]]

_UNSUITABLE = NotJudged("in a file that gives no stack for this Python and machine")
_LOCAL = NotJudged("installed from a local path")
_DYNAMIC = NotJudged("in a project that must be built to learn what it requires")
# Two files that give one of these reasons may still install different releases.
UNREAD = frozenset({_UNSUITABLE, _LOCAL, _DYNAMIC})


@dataclass(frozen=True)
class DeclaredReleases:
    packages: ByPackage
    # The packages that the stack certainly has, in whichever release.
    present: frozenset[str] = frozenset()
    # What the user should know about how the file was read.
    notes: list[str] = field(default_factory=list)

    def has_the_others_for(self, bug: Bug) -> bool:
        """Return whether the stack has all that the bug needs besides its own package."""
        return self.present.issuperset(bug.also_needs)


def at_date(day: date, known: BugList) -> DeclaredReleases:
    """Take the highest release of each package that came out before the day."""
    last_day = max(on for dates in known.releases.values() for on in dates.values())
    packages: ByPackage = {}
    for package, dates in known.releases.items():
        released = [version for version, on in dates.items() if on < day]
        packages[package] = [
            Requirement(f"{package}=={released[-1]}")
            if released
            else NotJudged("whose listed releases start later")
        ]
        if (day - last_day).days > 1:
            packages[package].append(NotJudged(f"whose releases after {last_day} are not listed"))
    return DeclaredReleases(packages, frozenset(packages))


def in_file(
    path: Path, python: str | None, used: Collection[str], known: BugList
) -> DeclaredReleases:
    """Read a file or an environment. `used` are packages that the team is known to train with."""
    its_pythons = [python] if python else list(lockfiles.pythons_for(path))
    readings = [lockfiles.read(path, each) for each in its_pythons] or [lockfiles.read(path)]
    packages: ByPackage = {}
    present: set[str] = set()
    for declared in readings:
        installed = known.with_dependencies([*used, *_named(declared)])
        present |= installed
        for package in known.releases:
            found = _said_of(package, declared, package in installed)
            if found and found not in packages.setdefault(package, []):
                packages[package].append(found)
    if not packages:  # likelier the wrong file than a team that trains with none of them
        reason = NotJudged("not in the stack, which has none that the list covers")
        packages = {package: [reason] for package in known.releases}
    return DeclaredReleases(packages, frozenset(present), readings[0].notes)


def _named(declared: DeclaredRequirements) -> list[str]:
    return [*declared.requirements, *(canonicalize_name(str(local)) for local in declared.local)]


def _said_of(
    package: str, declared: DeclaredRequirements, is_installed: bool
) -> Requirement | NotJudged | None:
    """Return what limits the package's release, or None if the stack certainly lacks it."""
    if declared.unsuitable:
        return _UNSUITABLE
    if package in _named(declared) and package not in declared.requirements:
        return _LOCAL

    # A constraint or an override installs nothing by itself.
    lines = [line for line in declared.overrides if line.name == package]
    lines = lines or [
        line
        for line in [*declared.constraints, *declared.requirements.values()]
        if line.name == package
    ]
    if lines and is_installed:
        return _merged(package, lines)
    if declared.dynamic:
        return _DYNAMIC
    if package in declared.mentioned and declared.installed:
        return NotJudged("installed, but not as a release")
    if package in declared.mentioned:
        return NotJudged("locked only for other extras, Pythons or platforms")
    if is_installed:
        return NotJudged("in use, but with no release in the file")
    if declared.complete:
        return None
    if lines:
        return NotJudged("only constrained, and so perhaps not installed")
    return NotJudged("not in the file, which need not list all that is installed")


def _merged(package: str, lines: list[Requirement]) -> Requirement:
    merged = Requirement(package)
    for line in lines:
        merged.specifier &= line.specifier
        merged.url = merged.url or line.url
    return merged
