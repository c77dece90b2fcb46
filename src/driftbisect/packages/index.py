"""The releases of a package, and the questions that are asked about them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from driftbisect.model.library import well_known
from driftbisect.model.release import Release
from driftbisect.model.stack import exact
from driftbisect.util.errors import UsageError, did_you_mean

AT_ONCE = 8


class ReleaseSource(Protocol):
    """An index or a wheelhouse."""

    name: str
    # The same name and version from another source can be another package.
    identity: str

    def releases(self, package: str, current: bool = False) -> list[Release]:
        """Return the releases in version order, which is not always the order of upload.

        Unless they must be `current`, they may come from a cache that lacks the newest.
        """


class Index:
    def __init__(self, source: ReleaseSource) -> None:
        self._source = source
        self._releases: dict[str, list[Release]] = {}

    def releases(self, package: str, current: bool = False) -> list[Release]:
        name = canonicalize_name(package)
        if current or name not in self._releases:
            self._releases[name] = self._source.releases(name, current)
        if not self._releases[name]:
            hint = did_you_mean(name, well_known() - {name})
            raise UsageError(f"The {self._source.name} has no package called {package}.{hint}")
        return self._releases[name]

    def has(self, package: str) -> bool:
        self.load([package])
        return bool(self._releases[package])

    def load(self, packages: Iterable[str]) -> None:
        """Fetch the releases of many packages at once, as a lock file needs."""
        names = sorted(set(packages) - self._releases.keys())
        with ThreadPoolExecutor(AT_ONCE) as pool:
            self._releases.update(zip(names, pool.map(self._source.releases, names), strict=True))

    def release(self, package: str, version: str) -> Release:
        releases = self.releases(package)
        try:
            wanted = Version(version)
        except InvalidVersion:
            hint = did_you_mean(version, [str(release.version) for release in releases])
            raise UsageError(f"'{version}' is not a version number.{hint}") from None
        same = [release for release in releases if release.version == wanted]
        return (same or self.matching(f"{package}=={wanted}"))[-1]

    def matching(self, requirement: str, current: bool = False) -> list[Release]:
        """Return the releases that uv would consider, or raise an error if there are none.

        A yanked release, or one from a fallback index, counts only if nothing else matches.
        """
        parsed = Requirement(requirement)
        releases = self.releases(parsed.name, current)
        versions = set(parsed.specifier.filter(release.version for release in releases))
        matches = [release for release in releases if release.version in versions]
        if not matches and not current:
            return self.matching(requirement, current=True)
        if not matches:
            wanted = str(parsed.specifier).removeprefix("==")
            nearest = " and ".join(_nearest(releases, parsed.specifier))
            raise UsageError(f"{parsed.name} has no release {wanted}. Nearest: {nearest}.")
        matches = [release for release in matches if not release.fallback] or matches
        return [release for release in matches if not release.yanked] or matches

    def fallback_for(self, requirement: str) -> str | None:
        """Return the fallback index that alone meets the requirement. No index is asked anew."""
        parsed = Requirement(requirement)
        known = self._releases.get(canonicalize_name(parsed.name), [])
        places = [r.fallback for r in known if parsed.specifier.contains(r.version, True)]
        return places[-1] if places and None not in places else None

    def later_than(self, package: str, date: datetime) -> list[Version]:
        """List the package's versions that are known to be from that date or later."""
        return [r.version for r in self.releases(package) if r.uploaded and r.uploaded >= date]

    def newest(self, requirement: str, before: datetime | None = None) -> Release:
        """Return the newest match from before that date, or else the newest of any date."""
        releases = self.matching(requirement, current=not exact(Requirement(requirement)))
        known = [r for r in releases if not (before and r.uploaded and r.uploaded >= before)]
        return (known or releases)[-1]

    def require(self, requirements: Iterable[str]) -> None:
        """Refuse a name or a version that does not exist, before the resolver is asked."""
        for requirement in requirements:
            if not Requirement(requirement).url:
                self.matching(requirement)

    def between(self, one: Release, other: Release) -> list[Release]:
        """Return the releases from one to the other, oldest first. Only an end is a pre-release.

        A release with several builds, such as +cpu and +cu121, counts once: as the ends' build.
        """
        first, last = sorted([one, other], key=lambda release: release.version)
        ends = {first.version.public, last.version.public}
        builds: dict[str, list[Release]] = {}
        for release in self.releases(first.package):
            version = release.version
            inside = first.version < version < last.version and version.public not in ends
            if inside and not version.is_prerelease:
                builds.setdefault(version.public, []).append(release)

        def likeness(release: Release) -> tuple[bool, ...]:
            label = release.version.local
            return label == last.version.local, label == first.version.local, label is None

        return [first, *(max(same, key=likeness) for same in builds.values()), last]


def _nearest(releases: list[Release], specifier: SpecifierSet) -> list[str]:
    """Return the releases just below and just above the version that was asked for."""
    wanted = Version(min(clause.version for clause in specifier).removesuffix(".*"))
    below = [release for release in releases if release.version <= wanted]
    above = [release for release in releases if release.version > wanted]
    return [str(release.version) for release in below[-1:] + above[:1]]
