"""Notices when a run of the command uses what an earlier run left behind, such as a checkpoint.

A file is such a leftover if it was last written while an earlier run in this folder was going on.
So it does not matter what it is called, or which program wrote it.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from driftbisect.environments.environment import NotTheStack
from driftbisect.util import files, paths
from driftbisect.util.text import some
from driftbisect.workloads.command.file_use import FileUse, Use, is_library_cache

# The clock that gives files their times lags behind by up to this much.
_TICK_SECONDS = 0.011
MOST_RUNS = 500
# A person edits such files, and may do so while a run is going on.
_CODE = (".py", ".sh")
_WEIGHTS = re.compile(r"\.(pt|pth|ckpt|safetensors)$|(checkpoint|ckpt)[^/]*$")
# As Trainer, accelerate and DeepSpeed name it.
_TRAINING_STATE = re.compile(
    r"/checkpoint[-_]\d+/(optimizer|scheduler)\.(pt|bin)$|/global_step\d+/[^/]+_states\.pt$"
)
_REMEDY = "Delete it, and write to $DRIFTBISECT_OUTPUT, which is empty for each run."


class Leftovers:
    """Use as a context manager around one run."""

    def __init__(self, line: str, outputs: Sequence[Path]) -> None:
        """`line` is the command, and `outputs` are the tool's own folders of reports."""
        self._command = paths.digest(line)
        self._outputs = outputs
        # Each line has the start and the end of a run in nanoseconds, and a digest of its command.
        self._times = paths.cache() / "run-times" / paths.digest(Path.cwd())
        text = self._times.read_text("latin-1") if self._times.exists() else ""
        lines = re.findall(r"^(\d+) (\d+) (\w+)$", text, re.M)[-MOST_RUNS:]
        self._earlier_runs = [(int(start), int(end), command) for start, end, command in lines]

    def __enter__(self) -> "Leftovers":
        self._before = files.nearest_files(Path.cwd(), self._outputs)
        self._start = time.time_ns()
        # From here on, every file that is written gets a time after the start.
        time.sleep(_TICK_SECONDS)
        return self

    def __exit__(self, *exception: object) -> None:
        self._times.parent.mkdir(parents=True, exist_ok=True)
        with self._times.open("a") as file:
            file.write(f"{self._start} {time.time_ns()} {self._command}\n")
        self._after = files.nearest_files(Path.cwd(), self._outputs)

    def verify(self, file_use: FileUse) -> list[str]:
        """Raise an error if the run has plainly resumed. Return a warning if it may have."""
        for use in file_use.uses.values():
            if self._is_a_checkpoint(use):
                raise NotTheStack(
                    f"The command resumed from the checkpoint {_short(use.path)}, which an "
                    "earlier run of it wrote. So its result would be that of another release. "
                    f"{_REMEDY}"
                )
        if used := self._used(file_use):
            return [
                f"The command used {some(used, 2)}, written during an earlier run. If that is a "
                "checkpoint or a cache of results, runs are not independent and this answer "
                f"cannot be trusted. {_REMEDY}"
            ]
        for use in file_use.uses.values():
            is_training_state = use.kind == "read" and _TRAINING_STATE.search(use.path)
            if is_training_state and use.stamp and use.modified < self._start:
                return [
                    f"The command resumed from the checkpoint {_short(str(Path(use.path).parent))}"
                    ", so the steps before that were not tested."
                ]
        return []

    def _is_a_checkpoint(self, use: Use) -> bool:
        """Return whether the run has read a training state that this same command left."""
        if use.kind != "read" or not use.stamp or is_library_cache(use.path):
            return False
        if not self._was_during(use.modified, self._command):
            return False
        # Weights that are only ever read may be a download.
        is_saved_again = _WEIGHTS.search(use.path) and files.stamp(use.path) not in (use.stamp, "")
        return bool(is_saved_again or _TRAINING_STATE.search(use.path))

    def _used(self, file_use: FileUse) -> list[str]:
        """Return the leftovers that this run has used."""
        recorded = file_use.replaced | file_use.appended
        written = recorded | {p for p, now in self._after.items() if now.st_mtime_ns > self._start}
        filled = {str(folder) for path in written for folder in Path(path).parents}

        used = set(self._read_unobserved()) - recorded
        for use in file_use.uses.values():
            if not use.stamp or not self._was_during(use.modified):
                continue
            # A library that saves into a folder may look at all that is already there.
            parent = str(Path(use.path).parent)
            is_tidying = parent in filled and ("list", parent) in file_use.uses
            if use.kind == "look" and is_tidying:
                continue
            is_as_it_was = files.stamp(use.path) == use.stamp
            if os.path.isdir(use.path):  # noqa: PTH112
                if use.path not in filled and self._may_have_skipped_work(use, file_use):
                    used.add(use.path)
            elif use.kind == "read" or (
                use.kind == "look" and use.path not in written and is_as_it_was
            ):
                used.add(use.path)

        kept = [path for path in used if not path.endswith(_CODE) and not is_library_cache(path)]
        return sorted(map(_short, kept))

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

    def _was_during(self, moment: int, command: str | None = None) -> bool:
        """Return whether an earlier run, of this command or of any, was going on at that time."""
        runs = (run for run in self._earlier_runs if command in (None, run[2]))
        return any(start <= moment <= end for start, end, _ in runs)


def require_no_shared_files(file_use: FileUse) -> None:
    """Raise an error if the run wrote into the current folder, which other runs are using."""
    written = file_use.replaced | file_use.appended
    inside = [path for path in written if _short(path) != path and not is_library_cache(path)]
    if inside:
        raise NotTheStack(
            f"The command wrote {some(sorted(map(_short, inside)), 2)}, where the runs that "
            "--parallel starts beside it may read or overwrite that. Write to $DRIFTBISECT_OUTPUT, "
            "which is each run's own."
        )


def _short(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
