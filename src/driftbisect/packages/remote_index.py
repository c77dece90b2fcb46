"""Reads packages from wherever uv is set to look."""

import contextlib
import functools
import shutil
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

import pypi_simple
import requests
from packaging import tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage, Link
from requests.adapters import HTTPAdapter, Retry

from driftbisect.model.release import Release
from driftbisect.packages.uv import Sources
from driftbisect.util.errors import MachineError
from driftbisect.util.paths import digest
from driftbisect.util.redact import clean

TIMEOUT = 30
# A release's files take hours to upload. Those that come later are wheels for newer Pythons.
UPLOAD_WINDOW = timedelta(days=2)
Files = dict[Version, list[DistributionPackage]]


class RemoteIndex:
    name = "index"

    def __init__(self, sources: Sources) -> None:
        self.identity = digest(clean(" ".join(sources.indexes + sources.links)))
        self._sources = sources
        self._files: dict[str, Files] = {}
        self._session = requests.Session()
        retry = Retry(3, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503, 504])
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def releases(self, package: str) -> list[Release]:
        files = self.files(package)
        return [_release(package, version, files[version]) for version in sorted(files)]

    def files(self, package: str) -> Files:
        if package not in self._files:
            try:
                self._files[package] = _by_version(self._read(package))
            except (OSError, pypi_simple.UnsupportedContentTypeError, ValueError) as error:
                raise MachineError(f"cannot read {package} from the index: {error}") from error
        return self._files[package]

    def installable(
        self, name: str, version: str, python: str, as_of: datetime | None
    ) -> list[DistributionPackage]:
        """The wheels that fit, or else one source archive."""
        files = self.files(name).get(Version(version), [])
        files = [f for f in files if not (as_of and f.upload_time and f.upload_time >= as_of)]
        wheels = [f for f in files if f.package_type == "wheel" and runs_on(python, f.filename)]
        return wheels or [file for file in files if file.package_type == "sdist"][:1]

    def download(self, file: DistributionPackage, folder: Path) -> Path:
        target = folder / Path(file.filename).name
        if source := _local(file.url):
            return Path(shutil.copy(source, target))
        client = pypi_simple.PyPISimple(session=self._session)
        try:
            client.download_package(file, target, verify=bool(file.digests), timeout=TIMEOUT)
        except (OSError, pypi_simple.DigestMismatchError) as error:
            raise MachineError(f"cannot download {file.filename}: {error}") from error
        return target

    def _read(self, name: str) -> list[DistributionPackage]:
        """As in uv, the first index that has the package usually hides the others."""
        pages = (self._page(index, name) for index in self._sources.indexes)
        links = [link for source in self._sources.links for link in self._links(source)]
        chosen = islice(filter(None, pages), None if self._sources.merged else 1)
        return [*chain(*chosen), *_packages(name, links)]

    def _page(self, index: str, name: str) -> list[DistributionPackage]:
        if folder := _local(index):
            page = folder.resolve() / name / "index.html"
            return _packages(
                name, _parse(page.read_bytes(), page.as_uri()) if page.is_file() else []
            )
        try:
            client = pypi_simple.PyPISimple(index, session=self._session)
            return client.get_project_page(name, timeout=TIMEOUT).packages
        except pypi_simple.NoSuchProjectError:
            return []

    def _links(self, source: str) -> list[Link]:
        if folder := _local(source):
            return [Link(file.name, file.as_uri(), {}) for file in folder.resolve().glob("*")]
        response = self._session.get(source, timeout=TIMEOUT)
        response.raise_for_status()
        return _parse(response.content, response.url)


def runs_on(python: str, wheel: str) -> bool:
    return not _tags(python).isdisjoint(parse_wheel_filename(wheel)[3])


@functools.cache
def _tags(python: str) -> set[tags.Tag]:
    version, short = Version(python).release, "cp" + python.replace(".", "")
    return {*tags.cpython_tags(version, [short]), *tags.compatible_tags(version, short)}


def _local(source: str) -> Path | None:
    if source.startswith("file://"):
        return Path(unquote(source.removeprefix("file://")))
    return None if "://" in source else Path(source)


def _parse(html: bytes, address: str) -> list[Link]:
    return pypi_simple.RepositoryPage.from_html(html, address).links


def _packages(name: str, links: Iterable[Link]) -> list[DistributionPackage]:
    files = [DistributionPackage.from_link(link, name) for link in links]
    return [file for file in files if canonicalize_name(file.project or "") == name]


def _by_version(files: Iterable[DistributionPackage]) -> Files:
    by_version = defaultdict(list)
    for file in files:
        with contextlib.suppress(InvalidVersion):
            by_version[Version(file.version or "")].append(file)
    return dict(by_version)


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
