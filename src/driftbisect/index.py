"""The releases of a package, from wherever uv is set to look."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import unquote

import pypi_simple
import requests
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage, Link
from requests.adapters import HTTPAdapter, Retry

from .errors import MachineError, UsageError, did_you_mean
from .paths import digest
from .text import clean
from .uv import Sources

TIMEOUT = 30
# A release's files take hours to upload. Those that come later are wheels for newer Pythons.
UPLOAD_WINDOW = timedelta(days=2)
WELL_KNOWN = """accelerate bitsandbytes datasets deepspeed diffusers flash-attn huggingface-hub
numpy peft safetensors tokenizers torch transformers trl""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Release:
    package: str
    version: Version
    uploaded: datetime | None = None
    yanked: bool = False
    compiled: bool = False

    @property
    def pin(self) -> str:
        return f"{self.package}=={self.version}"


class Index:
    def __init__(self, sources: Sources) -> None:
        # The same name and version on another index can be another package.
        self.identity = digest(clean(" ".join(sources.indexes + sources.links)))
        self._sources = sources
        self._releases: dict[str, list[Release]] = {}
        self._session = requests.Session()
        retry = Retry(3, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503, 504])
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def releases(self, package: str) -> list[Release]:
        """In version order, which is not always the order of upload."""
        name = canonicalize_name(package)
        if name not in self._releases:
            try:
                self._releases[name] = _releases(name, self._files(name))
            except (OSError, pypi_simple.UnsupportedContentTypeError, ValueError) as error:
                raise MachineError(f"cannot read {name} from the index: {error}") from error
        if not self._releases[name]:
            hint = did_you_mean(name, set(WELL_KNOWN) - {name})
            raise UsageError(f"The index has no package called {package}.{hint}")
        return self._releases[name]

    def release(self, package: str, version: str) -> Release:
        releases = self.releases(package)
        try:
            wanted = Version(version)
        except InvalidVersion:
            hint = did_you_mean(version, [str(release.version) for release in releases])
            raise UsageError(f"'{version}' is not a version number.{hint}") from None
        exact = [release for release in releases if release.version == wanted]
        return (exact or self.matching(f"{package}=={wanted}"))[-1]

    def matching(self, requirement: str) -> list[Release]:
        """Those that uv would consider: a yanked release only where nothing else matches."""
        parsed = Requirement(requirement)
        releases = self.releases(parsed.name)
        versions = set(parsed.specifier.filter(release.version for release in releases))
        matches = [release for release in releases if release.version in versions]
        if not matches:
            wanted = str(parsed.specifier).removeprefix("==")
            nearest = " and ".join(_nearest(releases, parsed.specifier))
            raise UsageError(f"{parsed.name} has no release {wanted}. Nearest: {nearest}.")
        return [release for release in matches if not release.yanked] or matches

    def require(self, requirements: Iterable[str]) -> None:
        """Refuse a name or a version that does not exist, before the resolver is asked."""
        for requirement in requirements:
            if not Requirement(requirement).url:
                self.matching(requirement)

    def between(self, one: Release, other: Release) -> list[Release]:
        """Oldest first, with both ends. A pre-release counts only as an end."""
        first, last = sorted([one, other], key=lambda release: release.version)
        inner = [
            release
            for release in self.releases(first.package)
            if first.version < release.version < last.version and not release.version.is_prerelease
        ]
        return [first, *inner, last]

    def _files(self, name: str) -> list[DistributionPackage]:
        """As in uv, the first index that has the package hides the others."""
        pages = (self._page(index, name) for index in self._sources.indexes)
        links = [link for source in self._sources.links for link in self._links(source)]
        return next(filter(None, pages), []) + _packages(name, links)

    def _page(self, index: str, name: str) -> list[DistributionPackage]:
        if folder := _local(index):
            page = folder / name / "index.html"
            return _packages(name, _parse(page.read_bytes())) if page.is_file() else []
        try:
            client = pypi_simple.PyPISimple(index, session=self._session)
            return client.get_project_page(name, timeout=TIMEOUT).packages
        except pypi_simple.NoSuchProjectError:
            return []

    def _links(self, source: str) -> list[Link]:
        if folder := _local(source):
            return [Link(file.name, file.name, {}) for file in folder.glob("*")]
        response = self._session.get(source, timeout=TIMEOUT)
        response.raise_for_status()
        return _parse(response.content)


def _local(source: str) -> Path | None:
    if source.startswith("file://"):
        return Path(unquote(source.removeprefix("file://")))
    return None if "://" in source else Path(source)


def _parse(html: bytes) -> list[Link]:
    return pypi_simple.RepositoryPage.from_html(html).links


def _packages(name: str, links: Iterable[Link]) -> list[DistributionPackage]:
    files = [DistributionPackage.from_link(link, name) for link in links]
    return [file for file in files if canonicalize_name(file.project or "") == name]


def _releases(name: str, files: Iterable[DistributionPackage]) -> list[Release]:
    by_version = defaultdict(list)
    for file in files:
        with contextlib.suppress(InvalidVersion):
            by_version[Version(file.version or "")].append(file)
    return [_release(name, version, by_version[version]) for version in sorted(by_version)]


def _release(name: str, version: Version, files: list[DistributionPackage]) -> Release:
    times = sorted(file.upload_time for file in files if file.upload_time)
    wheels = [file.filename for file in files if file.package_type == "wheel"]
    return Release(
        name,
        version,
        uploaded=max((time for time in times if time - times[0] < UPLOAD_WINDOW), default=None),
        yanked=all(file.is_yanked for file in files),
        compiled=any(not wheel.endswith("-any.whl") for wheel in wheels),
    )


def _nearest(releases: list[Release], specifier: SpecifierSet) -> list[str]:
    """The releases on either side of the version that was asked for."""
    wanted = Version(min(clause.version for clause in specifier).removesuffix(".*"))
    below = [release for release in releases if release.version <= wanted]
    above = [release for release in releases if release.version > wanted]
    return [str(release.version) for release in below[-1:] + above[:1]]
