"""Works out from a recording which files a run of the job used, and which it wrote."""

import os
from dataclasses import dataclass
from pathlib import Path

from driftbisect.environments.recording import Recording


@dataclass(frozen=True)
class Use:
    # "read", "look" (for whether it exists) or "list".
    kind: str
    path: str
    # The file's time and size at that moment. It is empty if there was no file.
    stamp: str
    # Whether only installed packages used it, and never the user's own code.
    by_a_library: bool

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
        # Of those, the ones that its own code then read, unless they lie in a folder of its own.
        self.read_back: set[str] = set()
        # The folders that it created or tried to create, and those of them that were new.
        self.folders: set[str] = set()
        self._new_folders: set[str] = set()

        events = recording.events("read", "look", "list", "write", "append", "mkdir")
        for kind, path, stamp, by_a_library in events:
            path = os.path.realpath(path) if "/.." in path else os.path.normpath(path)
            if kind == "write":
                self.replaced.add(path)
            elif kind == "append":
                self.appended.add(path)
            elif kind == "mkdir":
                self.folders.add(path)
                if not stamp:
                    self._new_folders.add(path)
            elif not self._is_in_a_new_folder(path):
                self._add(Use(kind, path, stamp, bool(by_a_library)))

    def _add(self, use: Use) -> None:
        if use.path not in self.replaced:
            self.uses.setdefault((use.kind, use.path), use)
        elif use.kind == "read" and not use.by_a_library:
            self.read_back.add(use.path)

    def _is_in_a_new_folder(self, path: str) -> bool:
        folders = (path, *map(str, Path(path).parents)) if self._new_folders else ()
        return not self._new_folders.isdisjoint(folders)
