"""Works out from a recording which files a run took as its inputs, and which it wrote."""

# ruff: noqa: PTH112, PTH113 (unlike those of pathlib, these functions never raise an error)
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from driftbisect.cache import inputs
from driftbisect.environments.recording import Recording
from driftbisect.machine import variables
from driftbisect.util import files

# Where libraries keep downloads and compiled kernels. Those are named by their content.
_LIBRARY_CACHE = re.compile(
    r"/(\.cache/(huggingface|torch|matplotlib|pip|uv)|\.triton|\.nv|torchinductor_[^/]+)(/|$)"
)
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")


# A run with more inputs is reading a data set, and to compare them all would take too long.
MOST_INPUTS = 2000


@dataclass(frozen=True)
class Use:
    # "read", "look" (for whether it exists), "list" or "module" (an import looked there).
    kind: str
    path: str
    # The file's time and size at that moment. It is empty if there was no file.
    stamp: str

    @property
    def modified(self) -> int:
        """The time in the stamp, in nanoseconds."""
        return int(self.stamp.partition(" ")[0] or 0)


class FileUse:
    """Call `update` to take in what has happened since the last call."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._position = 0
        # The first use of each kind of each file, unless the run had made that file itself.
        self.uses: dict[tuple[str, str], Use] = {}
        # The files that the run wrote from their start, and those that it changed otherwise.
        self.replaced: set[str] = set()
        self.appended: set[str] = set()
        # The folders that it created or tried to create, and those of them that were new.
        self.folders: set[str] = set()
        self._new_folders: set[str] = set()
        self._states: dict[str, str] = {}

    def update(self) -> None:
        events = self._recording.events(
            "read", "look", "list", "module", "write", "append", "mkdir"
        )
        for kind, path, stamp in events[self._position :]:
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
        self._position = len(events)

    def states(self, with_library_caches: bool) -> dict[str, str]:
        """Return the state of each input so far, and of the volatile variables that they name."""
        self.update()
        for use in itertools.islice(self.uses.values(), MOST_INPUTS):
            is_known = inputs.name_of(use.kind, use.path) in self._states
            if not is_known and (with_library_caches or not is_library_cache(use.path)):
                self._states.update(self._states_of(use))
        return dict(self._states)

    @property
    def has_too_many(self) -> bool:
        """Whether `states` has left some inputs out."""
        return len(self.uses) > MOST_INPUTS

    def _is_own(self, path: str) -> bool:
        folders = (path, *map(str, Path(path).parents)) if self._new_folders else ()
        return path in self.replaced or not self._new_folders.isdisjoint(folders)

    def _states_of(self, use: Use) -> Iterator[tuple[str, str]]:
        name = inputs.name_of(use.kind, use.path)
        is_unchanged = files.stamp(use.path) == use.stamp
        if use.kind == "module" or (use.kind == "look" and os.path.isdir(use.path)):
            yield name, inputs.state(name)
        elif use.kind == "look" and use.path in self.replaced:
            # An output, of which the run only asked whether it was there already.
            yield inputs.name_of("exists", use.path), "file" if use.stamp else ""
        elif not is_unchanged:
            yield name, inputs.CHANGED
        else:
            yield name, inputs.state(name)
            if use.kind == "read" and os.path.isfile(use.path) and os.access(use.path, os.R_OK):
                yield from named_variables(files.content(Path(use.path))).items()


def named_variables(code: str) -> dict[str, str]:
    """Return the state of each volatile variable that the code names."""
    names = [f"variable {name}" for name in sorted(variables.volatile_in(code))]
    return {name: inputs.state(name) for name in names}


def is_library_cache(path: str) -> bool:
    folders = tuple(f"{os.environ[name]}/" for name in _CACHE_VARIABLES if os.environ.get(name))
    return bool(_LIBRARY_CACHE.search(path)) or f"{path}/".startswith(folders)
