"""Keeps what the index has listed, so that a repeated command needs no network."""

import time
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from driftbisect.model.release import Release, ReleaseRecord
from driftbisect.packages.locations import local_path
from driftbisect.packages.remote_index import RemoteIndex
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


def _read(file: Path, package: str) -> list[Release]:
    try:
        return [record.release(package) for record in _LIST.validate_json(file.read_bytes())]
    except (FileNotFoundError, ValidationError):
        return []
