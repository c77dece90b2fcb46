"""Notices when a run of the job uses a file of another run, such as a checkpoint or a cache.

Its result would then be that of another stack. A file is such a leftover if it was last written
while an earlier run in this folder was going on, whatever its name and whichever program did it.
"""

# ruff: noqa: PTH112, PTH113 (unlike those of pathlib, these functions never raise an error)
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from driftbisect.environments.recording import Recording
from driftbisect.model.variant import Variant
from driftbisect.util import files, paths
from driftbisect.workloads.command import shell_line
from driftbisect.workloads.command.file_use import FileUse, Use
from driftbisect.workloads.command.run_history import RunHistory

_NO_RESULTS = re.compile(
    r"\.(py|sh)$|^/(dev|etc|run|usr|var/log|var/run)/|(^|/)(\.git"
    # Libraries keep downloads and compiled kernels here, named by their content.
    r"|\.cache/(huggingface|torch|matplotlib|pip|uv)|\.triton|\.nv|torchinductor_[^/]+"
    r"|(models|datasets)--[^/]+|nltk_data|data-gym-cache"
    # A tracker reads its list of runs only to add one.
    r"|mlruns|mlflow\.db|wandb|\.aim)(/|$)"
)
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")
# A person may edit such a file while a run is going on, so its time alone proves nothing.
_TEXT = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".env", ".txt", ".md")
# As Trainer, accelerate and DeepSpeed name it.
_TRAINING_STATE = re.compile(
    r"/checkpoint[-_]\d+/(optimizer|scheduler)\.(pt|bin)$|/global_step\d+/[^/]+_states\.pt$"
)
_NOT_FOUND = re.compile("no such|not (found|find|exist)", re.I)


class Leftovers:
    """Create it before a run, run the job inside `watching`, and then ask."""

    def __init__(self, line: str, outputs: Sequence[Path], variant: Variant) -> None:
        """`outputs` are the tool's own folders of reports."""
        self._line, self._outputs = line, outputs
        self._tested = variant.overlay | variant.subjects
        stack = variant.stack
        self._history = RunHistory(paths.digest(stack.python, stack.pins, *variant.changes))
        self._before = self._files_in(Path.cwd())
        # What runs have created in the current folder. Without it, that is as the user left it.
        self.created = {
            path
            for path, status in self._before.items()
            if self._is_leftover(path, status.st_mtime_ns) and self._history.has_created(path)
        }

    @contextlib.contextmanager
    def watching(self, folder: Path, recording: Recording, timeout: float) -> Iterator[None]:
        """Surround the run, which takes place in `folder`."""
        self._folder, self._start = folder, self._history.start(timeout)
        has_finished = False
        try:
            yield
            has_finished = True
        finally:
            self.file_use = FileUse(recording)
            self._after = self._files_in(folder)
            self._changed = {p for p, now in self._after.items() if now.st_mtime_ns > self._start}
            self._redirected = shell_line.redirected(self._line, folder)
            self._recorded = self.file_use.replaced | self.file_use.appended
            new = self._changed - self._before.keys() if folder == Path.cwd() else set()
            texts = [p for p in self._recorded | self._redirected if p.endswith(_TEXT)]
            self._history.end(
                self._start,
                has_finished,
                created=[path for path in new if str(Path(path).parent) not in new],
                written=[_original(path) for path in texts if os.path.isfile(path)],
            )

    def used(self, with_the_shells: bool) -> list[str]:
        """Return the leftovers that the run has used.

        The shell may have used any that it names, as in `test -e rows.pt || python prepare.py`.
        """
        written = self._recorded | self._changed
        filled = {str(folder) for path in written for folder in Path(path).parents}
        used = set(self._read_unobserved()) - self._recorded
        if with_the_shells:
            named = set(filter(os.path.isfile, shell_line.inputs(self._line, self._folder)))
            # Under --trace, a file that the run writes may keep its time.
            kept = named - self._recorded
            used |= {p for p in kept if self._is_leftover(p, Path(p).stat().st_mtime_ns)}
            appended = shell_line.redirected(self._line, self._folder, only_appending=True)
            used |= named & self.created & (appended | self.file_use.appended)
        for use in self.file_use.uses.values():
            is_leftover = self._is_leftover(use.path, use.modified)
            if is_leftover and not self._is_a_librarys_own(use) and self._may_matter(use, filled):
                used.add(use.path)
        return sorted(map(self._short, used))

    def shared(self, private: Path) -> list[str]:
        """Return what the run wrote outside the folder `private`, where other runs write too."""
        written = set(map(os.path.realpath, self._recorded | self._changed))
        found = {path for path in written if path.startswith(f"{Path.cwd()}/")}
        # Elsewhere, only the files that the run may have taken its result from.
        found |= set(map(os.path.realpath, self.file_use.read_back | self._redirected))
        found = {path for path in found if not Path(path).is_relative_to(private)}
        return sorted(path for path in found if os.path.isfile(path) and _may_hold_results(path))

    def missed(self, log: str) -> list[str]:
        """Return the files that were left out of the run's folder, and that it failed to find."""
        errors = "\n".join(filter(_NOT_FOUND.search, log.splitlines()))
        names = (path.removeprefix(f"{Path.cwd()}/") for path in self.created)
        return sorted(n for n in names if n in errors and not (self._folder / n).exists())

    def resumed_from(self) -> str | None:
        """Return a checkpoint from before the run that it has loaded, if there is one."""
        for use in self.file_use.uses.values():
            is_training_state = use.kind == "read" and _TRAINING_STATE.search(use.path)
            if is_training_state and use.stamp and use.modified < self._start:
                return self._short(str(Path(use.path).parent))
        return None

    def _is_leftover(self, path: str, modified: int) -> bool:
        if not (self._history.was_running(modified) and _may_hold_results(path)):
            return False
        original = _original(path)
        is_a_runs = self._history.has_written(original) or self._history.has_created(original)
        return is_a_runs or not path.endswith(_TEXT)

    def _may_matter(self, use: Use, filled: set[str]) -> bool:
        """Return False if the run only prepared to write. `filled` are the folders it wrote in."""
        # A library that saves into a folder may look at all that is already there.
        parent = str(Path(use.path).parent)
        if use.kind == "look" and parent in filled and ("list", parent) in self.file_use.uses:
            return False
        if os.path.isdir(use.path):
            is_only_made = use.kind == "look" and use.path in self.file_use.folders
            is_inside = use.path.startswith(f"{self._folder}/")
            return is_inside and not is_only_made and use.path not in filled
        # An empty marker holds no numbers, and may only say how far this same test had come.
        if use.stamp.endswith(" 0") and self._history.was_interrupted(use.modified):
            return False
        is_unchanged = files.stamp(use.path) == use.stamp and use.path not in self._recorded
        return use.kind == "read" or is_unchanged

    def _is_a_librarys_own(self, use: Use) -> bool:
        """Return whether a library that is not under test keeps this in a hidden folder."""
        if not use.by_a_library or use.path.startswith(f"{self._folder}/"):
            return False
        folders = Path(use.path).parts[:-1]
        names = {folder.lstrip(".").lower().replace("_", "-") for folder in folders}
        return any(folder.startswith(".") for folder in folders) and names.isdisjoint(self._tested)

    def _read_unobserved(self) -> Iterator[str]:
        """Yield the leftovers that a shell or compiled code has read, going by access times."""
        for path in self.created & self._after.keys():
            before, after = self._before[path], self._after[path]
            was_read = after.st_atime_ns != before.st_atime_ns and after.st_ino == before.st_ino
            # A log may be written anew, and then be searched.
            was_written_first = self._start < after.st_mtime_ns <= after.st_atime_ns
            if was_read and not was_written_first and os.path.isfile(path):
                yield path

    def _files_in(self, folder: Path) -> dict[str, os.stat_result]:
        return files.nearest_files(folder, self._outputs, with_folders=True)

    def _short(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}/")


def _original(path: str) -> str:
    """For a file in a private copy of the current folder, return the one that it was made from."""
    return path[max(path.find(f"{Path.cwd()}/"), 0) :]


def _may_hold_results(path: str) -> bool:
    caches = [paths.cache(), *filter(None, map(os.environ.get, CACHE_VARIABLES))]
    if path.startswith(tuple(f"{cache}/" for cache in caches)):
        return False
    # The folders above the project may be called anything.
    return not _NO_RESULTS.search(_original(path).removeprefix(f"{Path.cwd()}/"))
