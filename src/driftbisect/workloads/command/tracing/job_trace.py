"""Collects what a traced command's processes wrote into one file, and reads such a file.

docs/trace.md describes the format.
"""

import array
import base64
import gzip
import hashlib
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from driftbisect.util import files
from driftbisect.util.errors import Error, UsageError

FORMAT = 1
# A record: its step, kind, name, part, number of values, dtype, and sketch or checksum.
_Line = tuple[int, str, str, str, int, str, str | int]
_LINE_OR_NOTE = TypeAdapter[_Line | str](_Line | str)


class _Version(BaseModel):
    format: int


class _File(_Version):
    notes: list[str]
    # By process: the number of its program within the command, a dash, and its rank.
    processes: dict[str, list[_Line]]


class Key(NamedTuple):
    """Equal for the records of two runs that stand for the same tensor."""

    process: str
    step: int
    kind: str
    # That of a module or a parameter. The model itself has none.
    name: str
    # For an input or an output, its key or its position.
    part: str
    # How many records with these same fields came before it, as from earlier micro-batches.
    repeat: int


@dataclass(frozen=True)
class Record:
    # Its place in its process's order of execution.
    position: int
    count: int
    dtype: str
    # For floating-point values, their sums and their norm. For whole numbers, a checksum.
    sketch: tuple[float, ...] = ()
    norm: float = 0.0
    checksum: int | None = None


@dataclass(frozen=True)
class JobTrace:
    notes: list[str]
    records: dict[Key, Record]


def is_complete(folder: Path) -> bool:
    """Return whether some process waits to be stopped, and none is still recording."""
    states = Counter(file.suffix for file in folder.iterdir())
    return 0 < states[".waiting"] == states[".jsonl"] - states[".exited"]


def collect(folder: Path, destination: Path) -> str | None:
    """Join the processes' files into one, named by its content. Return None if it is empty."""
    trace = _File(format=FORMAT, notes=[], processes={})
    for file in sorted(folder.glob("*.jsonl")):
        # A process that was killed may have left half a line.
        lines = list(map(_LINE_OR_NOTE.validate_json, file.read_bytes().split(b"\n")[:-1]))
        trace.notes += [line for line in lines if isinstance(line, str) and line not in trace.notes]
        trace.processes[file.stem] = [line for line in lines if not isinstance(line, str)]
        if not (file.with_suffix(".waiting").exists() or file.with_suffix(".exited").exists()):
            trace.notes.append("A process ended abruptly, so its last step was not observed.")
    if not any(trace.processes.values()):
        return None
    text = trace.model_dump_json().encode()
    name = f"job-{hashlib.sha256(text).hexdigest()[:24]}.json.gz"
    destination.mkdir(parents=True, exist_ok=True)
    files.write_atomically(destination / name, gzip.compress(text, compresslevel=3))
    return name


def read(file: Path) -> JobTrace:
    """Read a trace. A damaged one is deleted, so that the next run computes it again."""
    try:
        text = gzip.decompress(file.read_bytes())
        if _Version.model_validate_json(text).format > FORMAT:
            raise UsageError(
                f"The trace {file} was written by a newer driftbisect. "
                "Upgrade, or set DRIFTBISECT_CACHE to another folder."
            )
        trace = _File.model_validate_json(text)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        file.unlink()
        raise Error(
            f"The stored trace {file} is damaged, so nothing was compared with it. It has been "
            "removed: run the same command again."
        ) from None

    records, repeats = {}, Counter[tuple[object, ...]]()
    for process, lines in trace.processes.items():
        for position, (step, kind, name, part, count, dtype, values) in enumerate(lines):
            fields = process, step, kind, name, part
            records[Key(*fields, repeats[fields])] = _record(position, count, dtype, values)
            repeats[fields] += 1
    return JobTrace(trace.notes, records)


def _record(position: int, count: int, dtype: str, values: str | int) -> Record:
    if isinstance(values, int):
        return Record(position, count, dtype, checksum=values)
    *sketch, norm = array.array("f", base64.b64decode(values))
    return Record(position, count, dtype, tuple(sketch), norm)
