"""Works out from a recording which files a run of the job used, and which it wrote."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from driftbisect.environments.recording import Recording

# Where libraries keep downloads and compiled kernels. Those are named by their content.
_LIBRARY_CACHE = re.compile(
    r"/(\.cache/(huggingface|torch|matplotlib|pip|uv)|\.triton|\.nv|torchinductor_[^/]+)(/|$)"
)
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")


@dataclass(frozen=True)
class Use:
    # "read", "look" (for whether it exists) or "list".
    kind: str
    path: str
    # The file's time and size at that moment. It is empty if there was no file.
    stamp: str

    @property
    def modified(self) -> int:
        """The time in the stamp, in nanoseconds."""
        return int(self.stamp.partition(" ")[0] or 0)


class FileUse:
    def __init__(self, recording: Recording) -> None:
        # The first use of each kind of each file, unless the run had made that file itself.
        self.uses: dict[tuple[str, str], Use] = {}
        # The files that the run wrote from their start, and those that it changed otherwise.
        self.replaced: set[str] = set()
        self.appended: set[str] = set()
        # The folders that it created or tried to create, and those of them that were new.
        self.folders: set[str] = set()
        self._new_folders: set[str] = set()
        for kind, path, stamp in recording.events(
            "read", "look", "list", "write", "append", "mkdir"
        ):
            path = path if "/.." in path else os.path.normpath(path)
            if kind == "write":
                self.replaced.add(path)
            elif kind == "append":
                self.appended.add(path)
            elif kind == "mkdir":
                self.folders.add(path)
                if not stamp:
                    self._new_folders.add(path)
            elif (kind, path) not in self.uses and not self._is_own(path):
                self.uses[kind, path] = Use(kind, path, stamp)

    def _is_own(self, path: str) -> bool:
        folders = (path, *map(str, Path(path).parents)) if self._new_folders else ()
        return path in self.replaced or not self._new_folders.isdisjoint(folders)


def is_library_cache(path: str) -> bool:
    folders = tuple(f"{os.environ[name]}/" for name in _CACHE_VARIABLES if os.environ.get(name))
    return bool(_LIBRARY_CACHE.search(path)) or f"{path}/".startswith(folders)
