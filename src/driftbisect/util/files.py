"""The files that a person wrote in a folder, without those that tools and jobs leave there."""

import itertools
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from driftbisect.util import paths

MOST_FILES = 20_000
LARGEST_READ = 1 << 20
CHECKPOINT = re.compile(r"checkpoint-\d+$")
_GENERATED = re.compile(
    rf"\.|__pycache__$|.*\.egg-info$|{CHECKPOINT.pattern}|trainer_state\.json$"
    r"|(all|train|eval)_results\.json$|wandb$|events\.out\.tfevents"
)


def user_files(folders: Iterable[Path], outputs: Iterable[Path] = ()) -> list[Path] | None:
    """None, if there are too many."""
    ignored = {paths.cache(), *(output.resolve() for output in outputs)}
    walk = (file for folder in folders for file in _walk(folder, ignored))
    found = list(itertools.islice(walk, MOST_FILES + 1))
    return sorted(found) if len(found) <= MOST_FILES else None


def content(file: Path) -> str:
    """For a large file, its size and time stand in."""
    status = file.stat()
    if status.st_size > LARGEST_READ or not os.access(file, os.R_OK):
        return f"{status.st_size} {status.st_mtime_ns}"
    return file.read_text("latin-1")


def _walk(top: Path, ignored: set[Path]) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        environment = "pyvenv.cfg" in names or "conda-meta" in children
        if Path(folder) != top and (environment or {"report.json", "junit.xml"} <= set(names)):
            children.clear()
            continue
        for entries in (children, names):
            entries[:] = [e for e in entries if not _GENERATED.match(e)]
            entries[:] = [e for e in entries if Path(folder, e) not in ignored]
        yield from (Path(folder, name) for name in names)


def write_atomically(file: Path, text: str) -> None:
    """Write the file so that a kill or a full disk leaves the old text or the new, never a part."""
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}.partial")
    partial.write_text(text, "utf-8")
    partial.replace(file)
