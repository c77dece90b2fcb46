"""Notices when a run of the command uses what an earlier run left behind, such as a checkpoint.

A file is such a leftover if it was last written while an earlier run in this folder was going on.
So it does not matter what it is called, or which program wrote it.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from driftbisect.environments.file_use import FileUse, Use, is_library_cache
from driftbisect.util import files, paths

# The clock that gives files their times lags behind by up to this much.
_TICK_SECONDS = 0.011
MOST_RUNS = 500
# A person edits such files, and may do so while a run is going on.
_CODE = (".py", ".sh")


class Leftovers:
    """Use as a context manager around one run."""

    def __init__(self, outputs: Sequence[Path]) -> None:
        """`outputs` are the tool's own folders of reports."""
        self._outputs = outputs
        # Each line has the start and the end of a run, in nanoseconds.
        self._times = paths.cache() / "run-times" / paths.digest(Path.cwd())
        text = self._times.read_text("latin-1") if self._times.exists() else ""
        lines = re.findall(r"^(\d+) (\d+)$", text, re.M)
        self._earlier_runs = [(int(start), int(end)) for start, end in lines[-MOST_RUNS:]]

    def __enter__(self) -> "Leftovers":
        self._before = files.nearest_files(Path.cwd(), self._outputs)
        self._start = time.time_ns()
        # From here on, every file that is written gets a time after the start.
        time.sleep(_TICK_SECONDS)
        return self

    def __exit__(self, *exception: object) -> None:
        self._times.parent.mkdir(parents=True, exist_ok=True)
        with self._times.open("a") as file:
            file.write(f"{self._start} {time.time_ns()}\n")
        self._after = files.nearest_files(Path.cwd(), self._outputs)

    def used(self, file_use: FileUse) -> list[str]:
        """Return the leftovers that this run has used."""
        recorded = file_use.replaced | file_use.appended
        written = recorded | {p for p, now in self._after.items() if now.st_mtime_ns > self._start}
        filled = {str(folder) for path in written for folder in Path(path).parents}

        used = set(self._read_unobserved()) - recorded
        for use in file_use.uses.values():
            if not use.stamp or not self._was_during(int(use.stamp.split()[0])):
                continue
            if os.path.isdir(use.path):  # noqa: PTH112
                if use.path not in filled and self._may_have_skipped_work(use, file_use):
                    used.add(use.path)
            elif use.kind == "read":
                used.add(use.path)
            elif use.kind == "look" and use.path not in written:
                # A library that saves into a folder may look at each file that is already there.
                folder = str(Path(use.path).parent)
                is_tidying = folder in filled and ("list", folder) in file_use.uses
                if not is_tidying and files.stamp(use.path) == use.stamp:
                    used.add(use.path)

        here = f"{Path.cwd()}/"
        kept = [path for path in used if not path.endswith(_CODE) and not is_library_cache(path)]
        return sorted(path.removeprefix(here) for path in kept)

    def _read_unobserved(self) -> Iterator[str]:
        """Yield the leftovers that a shell or compiled code has read, going by access times."""
        for path, before in self._before.items():
            after = self._after.get(path, before)
            was_read = after.st_atime_ns != before.st_atime_ns and after.st_ino == before.st_ino
            # A log may be written anew, and then be searched.
            was_written_first = self._start < after.st_mtime_ns <= after.st_atime_ns
            if was_read and not was_written_first and self._is_earlier(before):
                yield path

    def _may_have_skipped_work(self, use: Use, file_use: FileUse) -> bool:
        """Return whether the run asked about a folder of earlier results, and then left it be."""
        if not use.path.startswith(f"{Path.cwd()}/"):
            return False
        if use.kind == "list":
            inside = (now for path, now in self._after.items() if path.startswith(f"{use.path}/"))
            return any(map(self._is_earlier, inside))
        return use.kind == "look" and use.path not in file_use.folders

    def _is_earlier(self, status: os.stat_result) -> bool:
        return self._was_during(status.st_mtime_ns)

    def _was_during(self, moment: int) -> bool:
        return any(start <= moment <= end for start, end in self._earlier_runs)
