"""Lists and downloads the files of packages, from the same places and by the same rules as uv.

uv has no command that lists a package's releases, so this is the one job that it cannot be given.
"""

import contextlib
import functools
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pypi_simple
import requests
from packaging import tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pydantic import AwareDatetime, TypeAdapter, ValidationError
from pypi_simple import DistributionPackage, Link

from driftbisect.model.release import Release
from driftbisect.packages import credentials
from driftbisect.packages.index_client import REFUSED, IndexClient
from driftbisect.packages.local_files import sha256
from driftbisect.packages.locations import IndexEntry, Locations, local_path
from driftbisect.packages.uv import LOGIN_ADVICE
from driftbisect.util.errors import MachineError

# A release's files take hours to upload. Those that come later are wheels for newer Pythons.
UPLOAD_WINDOW = timedelta(days=2)
_CHUNK = 2**20
_TIME = TypeAdapter(AwareDatetime)

Files = dict[Version, list[DistributionPackage]]


class RemoteIndex:
    name = "index"

    def __init__(self, locations: Locations) -> None:
        self.locations = locations
        self.identity = locations.identity
        self._client = IndexClient(locations.trusted_hosts)
        self._undated: set[str] = set()
        self._failures: dict[str, str] = {}
        self._links = functools.cache(self._read_links)
        self._is_public = functools.cache(self._read_front_page)
        self.on_this_machine = functools.cache(self._on_this_machine)
        self._listings = functools.cache(self._read_listings)

    def releases(self, package: str) -> list[Release]:
        """Return the package's releases in version order."""
        listings = self._listings(package)
        releases: dict[Version, Release] = {}
        for entry, files in listings:
            for version in files:
                release = _release(package, version, files[version], entry)
                first = releases.setdefault(version, release)
                releases[version] = replace(first, uploaded=first.uploaded or release.uploaded)
        # A build such as 2.5.1+cu121 is as old as the release that it was built from.
        for version, release in releases.items():
            if not release.uploaded and (plain := releases.get(Version(version.public))):
                releases[version] = replace(release, uploaded=plain.uploaded)
        return [releases[version] for version in sorted(releases)]

    def installable(
        self, name: str, version: str, python: str, as_of: datetime | None
    ) -> list[DistributionPackage]:
        """Return the release's wheels that fit the Python, best first, or else a source archive."""
        files: list[DistributionPackage] = []
        for entry, offered in self._listings(name):
            if files and entry.fallback:
                break
            own = offered.get(Version(version), [])
            files += [f for f in own if not (as_of and f.upload_time and f.upload_time >= as_of)]
            if files and entry.url not in self.locations.links:
                break
        wheels = [f for f in files if f.package_type == "wheel" and runs_on(python, f.filename)]
        wheels.sort(key=lambda wheel: _rank(python, wheel.filename))
        return wheels or [file for file in files if file.package_type == "sdist"][:1]

    def source_archives(self, name: str, version: str) -> list[DistributionPackage]:
        files = [
            f for _, offered in self._listings(name) for f in offered.get(Version(version), [])
        ]
        return [file for file in files if file.package_type == "sdist"]

    def _on_this_machine(self, name: str, version: str) -> list[Path]:
        """List the release's files in the folders among the places. No server is asked."""
        links = [IndexEntry(link, flat=True) for link in self.locations.links]
        folders = [entry for entry in [*links, *self.locations.entries] if local_path(entry.url)]
        files = [f for entry in folders for f in self._files(entry, name).get(Version(version), [])]
        return [path for file in files if (path := local_path(file.url)) and path.is_file()]

    def sha256_of(self, file: DistributionPackage) -> str:
        """Return the file's hash. It is downloaded if its index does not tell."""
        if (known := content_id(file)) != file.url:
            return known
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
            return sha256(self.download(file, Path(scratch)))

    def versions_in(self, fallback: IndexEntry, name: str) -> list[Version]:
        """List the versions of a package that one fallback has, oldest first."""
        return sorted(self._fallback_files(fallback, name))

    def undated_indexes(self, packages: Sequence[str]) -> set[str]:
        """Read these packages' pages, and return all indexes seen to have no upload times."""
        for package in packages:
            self._listings(package)
        return set(self._undated)

    def download(self, file: DistributionPackage, folder: Path) -> Path:
        target = folder / Path(file.filename).name
        if source := local_path(file.url):
            return Path(shutil.copy(source, target))
        try:
            with self._client.get(file.url) as response, target.open("wb") as stream:
                response.raise_for_status()
                stream.writelines(response.iter_content(_CHUNK))
        except OSError as error:
            raise MachineError(f"Cannot download {file.filename}: {error}") from error
        if "sha256" in file.digests and sha256(target) != file.digests["sha256"]:
            raise MachineError(f"The download of {file.filename} does not have the index's hash.")
        return target

    def _read_listings(self, name: str) -> list[tuple[IndexEntry, Files]]:
        """Return each place that offers the package with its files, in uv's order."""
        if tied := self.locations.tied_index(name):
            return [(replace(tied, fallback=False), self._files(tied, name))]
        links = [IndexEntry(link, flat=True) for link in self.locations.links]
        listings = [(entry, self._files(entry, name)) for entry in links]
        for entry in self.locations.searched:
            listings.append((entry, files := self._files(entry, name)))
            if files and not self.locations.merges_indexes:
                break
        for entry in self.locations.fallbacks:
            try:
                listings.append((entry, self._fallback_files(entry, name)))
            except MachineError:  # pip, too, goes on without an extra index
                if not any(files for _, files in listings):
                    raise
        return listings

    def _fallback_files(self, entry: IndexEntry, name: str) -> Files:
        """Read a fallback. One that has failed is not asked again, since each try takes long."""
        if entry.url in self._failures:
            raise MachineError(self._failures[entry.url])
        try:
            return self._files(entry, name)
        except MachineError as error:
            self._failures[entry.url] = str(error)
            raise

    def _files(self, entry: IndexEntry, name: str) -> Files:
        try:
            files = (
                _of_package(name, self._links(entry.url)) if entry.flat else self._page(entry, name)
            )
        except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            raise MachineError(f"cannot read {name} from the index {entry.url}: {error}") from error
        if files and not any(file.upload_time for file in files):
            self._undated.add(entry.url)
        by_version = defaultdict(list)
        for file in files:
            with contextlib.suppress(InvalidVersion):
                by_version[Version(file.version or "")].append(file)
        return dict(by_version)

    def _page(self, entry: IndexEntry, name: str) -> list[DistributionPackage]:
        if folder := local_path(entry.url):
            page = folder / name / "index.html"
            return _of_package(name, self._read_links(page.as_uri())) if page.is_file() else []
        url = f"{entry.url}/{name}/"
        with self._client.get(url, entry.url, pypi_simple.ACCEPT_JSON_PREFERRED) as response:
            if self._means_absent(entry, response):
                return []
            _require_success(response, entry.url)
            if "json" in response.headers.get("content-type", ""):
                return pypi_simple.ProjectPage.from_json_data(
                    response.json(), response.url
                ).packages
            return _of_package(name, _parse(response.content, response.url))

    def _means_absent(self, entry: IndexEntry, response: requests.Response) -> bool:
        """Some indexes, such as PyTorch's, answer 403 for a package that they lack.

        An index that wants a login refuses its front page too. uv has the last word, since it
        reads the same index when it resolves.
        """
        if response.status_code == 404 or response.status_code in entry.ignored_codes:
            return True
        if response.status_code != 403 or credentials.for_request(entry.url):
            return False
        among_several = self.locations.merges_indexes and entry != self.locations.default
        return among_several or self._is_public(entry.url)

    def _read_front_page(self, index: str) -> bool:
        with self._client.get(f"{index}/", index) as response:
            return response.ok

    def _read_links(self, url: str) -> list[Link]:
        path = local_path(url)
        if path is None:
            with self._client.get(url, url) as response:
                _require_success(response, url)
                return _parse(response.content, response.url)
        if path.is_file():
            return _parse(path.read_bytes(), url)
        return [Link(file.name, file.as_uri(), {}) for file in sorted(path.glob("*"))]


def runs_on(python: str, wheel: str) -> bool:
    return _rank(python, wheel) < len(python_tags(python))


@functools.cache
def python_tags(python: str) -> dict[tags.Tag, int]:
    """Return the wheel tags that a Python accepts on this machine, with 0 for the best."""
    version, short = Version(python).release, "cp" + python.replace(".", "")
    ordered = [*tags.cpython_tags(version, [short]), *tags.compatible_tags(version, short)]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}


def content_id(file: DistributionPackage) -> str:
    """Return what tells this file from others of its name: its hash, or else its address."""
    if "sha256" in file.digests:
        return file.digests["sha256"]
    path = local_path(file.url)
    return sha256(path) if path and path.is_file() else file.url


def with_hash(file: DistributionPackage) -> str:
    """Return the file's address with its hash, if that is known without a download."""
    known = content_id(file)
    return file.url if known == file.url else f"{file.url}#sha256={known}"


def _rank(python: str, wheel: str) -> int:
    ranks = python_tags(python)
    try:
        return min(ranks.get(tag, len(ranks)) for tag in parse_wheel_filename(wheel)[3])
    except InvalidWheelFilename:
        return len(ranks)


def _require_success(response: requests.Response, index: str) -> None:
    if response.status_code in REFUSED:
        refusal = f"The index {index} refused access ({response.status_code})."
        raise MachineError(f"{refusal} {LOGIN_ADVICE}")
    response.raise_for_status()


def _parse(html: bytes, address: str) -> list[Link]:
    return pypi_simple.RepositoryPage.from_html(html, address).links


def _of_package(name: str, links: Iterable[Link]) -> list[DistributionPackage]:
    """Return the package's files. As in uv, a file's name is in its address, not its link text."""
    files = []
    for link in links:
        filename = unquote(urlsplit(link.url).path.rpartition("/")[2])
        if not canonicalize_name(filename).startswith(name):
            continue
        file = DistributionPackage.from_link(replace(link, text=filename), name)
        with contextlib.suppress(ValidationError):
            file.upload_time = _TIME.validate_python(link.get_str_attrib("data-upload-time"))
        if canonicalize_name(file.project or "") == name:
            files.append(file)
    return files


def _release(
    name: str, version: Version, files: list[DistributionPackage], entry: IndexEntry
) -> Release:
    times = sorted(file.upload_time for file in files if file.upload_time)
    wheels = [file.filename for file in files if file.package_type == "wheel"]
    return Release(
        name,
        version,
        uploaded=max((time for time in times if time - times[0] < UPLOAD_WINDOW), default=None),
        yanked=all(file.is_yanked for file in files),
        compiled=any(not wheel.endswith("-any.whl") for wheel in wheels),
        fallback=entry.url if entry.fallback else None,
    )
