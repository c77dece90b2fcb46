"""Keeps what the index has listed, so that a repeated command needs no network."""

import tempfile
import time
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from driftbisect.model.release import Release, ReleaseRecord
from driftbisect.packages import gpu_only
from driftbisect.packages.locations import local_path
from driftbisect.packages.lockfiles.declared import LockedFile
from driftbisect.packages.remote_index import RemoteIndex, content_id
from driftbisect.util import paths
from driftbisect.util.errors import MachineError
from driftbisect.util.files import write_atomically

# For this long the index is not asked. After it, the cached list is used only if the index fails.
TRUSTED_SECONDS = 3600
_LIST = TypeAdapter(list[ReleaseRecord])


class CachedIndex:
    name = RemoteIndex.name

    def __init__(self, remote: RemoteIndex, use_cache: bool) -> None:
        self.identity = remote.identity
        self._remote = remote
        # A folder is quick to read, and its files come and go.
        places = [*remote.locations.links, *(entry.url for entry in remote.locations.searched)]
        self._use_cache = use_cache and not any(map(local_path, places))
        self._folder = paths.cache() / "releases" / remote.identity
        self._folder.mkdir(parents=True, exist_ok=True)

    def releases(self, package: str, current: bool = False) -> list[Release]:
        file = self._folder / f"{package}.json"
        kept = _read(file, package) if self._use_cache and not current else []
        if kept and time.time() - file.stat().st_mtime < TRUSTED_SECONDS:
            return kept
        try:
            releases = self._remote.releases(package)
        except MachineError:
            if not kept:
                raise
            return kept
        write_atomically(file, _LIST.dump_json(list(map(ReleaseRecord.of, releases))).decode())
        return releases

    def offers(self, package: str, version: str, python: str, locked: LockedFile) -> bool:
        """Return whether the index has the very file that a lock file names.

        A published file does not change, so a yes is kept.
        """
        mark = self._folder / paths.digest(package, python, locked.url, locked.sha256)
        if self._use_cache and mark.exists():
            return True
        files = self._remote.installable(package, version, python, None)
        if not any(locked.url == file.url or locked.sha256 == content_id(file) for file in files):
            return False
        mark.touch()
        return True

    def has_one_of(self, package: str, version: str, python: str, hashes: frozenset[str]) -> bool:
        """Return whether the file that would be installed has one of the hashes. A yes is kept."""
        mark = self._folder / paths.digest(package, version, python, sorted(hashes))
        if self._use_cache and mark.exists():
            return True
        best = self._remote.installable(package, version, python, None)[:1]
        if not any(self._remote.sha256_of(file) in hashes for file in best):
            return False
        mark.touch()
        return True

    def is_an_extension(self, package: str, version: str, python: str) -> bool:
        """Return whether the release has no wheel, and must be compiled for CUDA or torch."""
        answer = self._folder / paths.digest("extension", package, version, python)
        if not (self._use_cache and answer.exists()):
            files = self._remote.installable(package, version, python, None)
            with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
                sources = (file for file in files if file.package_type == "sdist")
                archives = (self._remote.download(file, Path(scratch)) for file in sources)
                write_atomically(answer, "yes" if any(map(gpu_only.by_source, archives)) else "no")
        return answer.read_text() == "yes"


def _read(file: Path, package: str) -> list[Release]:
    try:
        return [record.release(package) for record in _LIST.validate_json(file.read_bytes())]
    except (FileNotFoundError, ValidationError):
        return []
