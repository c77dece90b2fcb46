"""Lists, compares and writes the user's files."""

import contextlib
import itertools
import os
import re
import tempfile
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from driftbisect.util import paths
from driftbisect.util.errors import UsageError

MOST_FILES = 20_000
LARGEST_READ = 1 << 20
# What tools and training runs leave in a project.
_GENERATED = re.compile(
    r"\.|__pycache__$|.*\.egg-info$|checkpoint-\d+$|trainer_state\.json$"
    r"|(all|train|eval)_results\.json$|wandb$|events\.out\.tfevents"
)


def user_files(folders: Iterable[Path], outputs: Iterable[Path] = ()) -> list[Path] | None:
    """Return the files that a person wrote in these folders, or None if there are too many."""
    ignored = {paths.cache(), *(output.resolve() for output in outputs)}
    walk = (file for folder in folders for file in _walk(folder, ignored))
    found = list(itertools.islice(walk, MOST_FILES + 1))
    return sorted(found) if len(found) <= MOST_FILES else None


def nearest_files(
    top: Path, outputs: Iterable[Path] = (), with_folders: bool = False
) -> dict[str, os.stat_result]:
    """Return the status of the files under the folder. If there are too many, the deepest are left.

    Git's files, Python environments, the cache and the tool's reports are left out too.
    """
    ignored = {str(paths.cache()), *(str(output.resolve()) for output in outputs)}
    found: dict[str, os.stat_result] = {}
    folders, visited = deque([str(top)]), 0
    while folders and visited < MOST_FILES:
        folder = folders.popleft()
        try:
            with os.scandir(folder) as scan:
                entries = list(itertools.islice(scan, MOST_FILES))
            visited += len(entries)
            if folder != str(top) and _is_a_tools_folder({entry.name for entry in entries}):
                continue
            for entry in entries:
                if entry.path in ignored or entry.name in (".git", "__pycache__"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                if entry.is_file() or (with_folders and entry.is_dir(follow_symlinks=False)):
                    found[entry.path] = entry.stat()
        except OSError:
            continue  # it cannot be read, or has just been removed
    return found


def stamp(path: str) -> str:
    """Return the time and size of the file, or an empty text if there is none."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_mtime_ns} {status.st_size}"


def content(file: Path) -> str:
    """Return a text that changes with the file: its content or, if it is large, size and time."""
    status = file.stat()
    if status.st_size > LARGEST_READ or not os.access(file, os.R_OK):
        return f"{status.st_size} {status.st_mtime_ns}"
    return file.read_text("latin-1")


def _is_a_tools_folder(names: set[str]) -> bool:
    """Return whether a folder with these entries is a Python environment, or holds our reports."""
    return "pyvenv.cfg" in names or "conda-meta" in names or {"report.json", "junit.xml"} <= names


def _walk(top: Path, ignored: set[Path]) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        if Path(folder) != top and _is_a_tools_folder({*names, *children}):
            children.clear()
            continue
        for entries in (children, names):
            entries[:] = [e for e in entries if not _GENERATED.match(e)]
            entries[:] = [e for e in entries if Path(folder, e) not in ignored]
        yield from (Path(folder, name) for name in names)


def linked_surroundings(file: Path, root: Path) -> Path:
    """Repeat the file's folders under an empty `root`, with a link to everything else in each.

    Return the file's place there, which is free. Relative paths lead from it to the same files.
    """
    real, place = Path(file.anchor), root
    for part in file.parts[1:]:
        place.mkdir(exist_ok=True)
        with contextlib.suppress(PermissionError), os.scandir(real) as entries:
            for entry in itertools.islice(entries, MOST_FILES):
                if entry.name != part:
                    (place / entry.name).symlink_to(entry.path)
        real, place = real / part, place / part
    return place


def require_writable(folder: Path, flag: str) -> None:
    """Create the folder. Refuse one that cannot be written now, and not after a long run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError:
        raise UsageError(f"Cannot write to {flag}: {folder} is not a folder.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {flag}: {error.strerror}.") from None


def write_atomically(file: Path, text: str | bytes) -> None:
    """Write the file so that a kill or a full disk leaves the old text or the new, never a part."""
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}.partial")
    partial.write_bytes(text.encode() if isinstance(text, str) else text)
    partial.replace(file)
