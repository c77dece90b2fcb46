"""Collects what a traced command's processes wrote into one file, and reads such a file.

docs/formats.md describes the format, and `environments/startup/tracing/tracer.py` the kinds.
"""

import array
import base64
import functools
import gzip
import hashlib
import itertools
import math
import shutil
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from driftbisect.cache import traces
from driftbisect.model.divergence import Phase
from driftbisect.util import files
from driftbisect.util.errors import Error, UsageError

FORMAT = 2
STALLED = (
    "The job had long called no model when it was stopped. If it needs more time, add --follow."
)
# A record: its step, kind, name, part, shape, dtype, sketch or checksum, and further facts.
_Line = tuple[int, str, str, str, tuple[int, ...], str, str | int, dict[str, Any]]
_LINE_OR_NOTE = TypeAdapter[_Line | str](_Line | str)

_KINDS: dict[Phase, tuple[str, ...]] = {
    "data": ("call", "input"),
    "init": ("weight", "shard"),
    "forward": ("output", "loss"),
    "backward": ("gradient", "total gradient"),
    "update": ("settings", "some weights", "update", "buffer update", "frozen update"),
    "save": ("saved",),
}
_PHASES = {kind: phase for phase, kinds in _KINDS.items() for kind in kinds}


class _Version(BaseModel):
    format: int


class _File(_Version, ser_json_inf_nan="constants"):
    notes: list[str]
    # By process: the number of its program within the command, a dash, and its rank.
    processes: dict[str, list[_Line]]
    # The processes that ran to their end.
    exited: list[str]


class _FileOfFormat1(_Version):
    notes: list[str]
    # A record has the number of its values in place of a shape, and no facts.
    processes: dict[str, list[tuple[int, str, str, str, int, str, str | int]]]

    def migrated(self) -> _File:
        processes: dict[str, Any] = {
            process: [(*line[:4], (line[4],), *line[5:], {}) for line in lines]
            for process, lines in self.processes.items()
        }
        return _File.model_validate(dict(self) | {"processes": processes, "exited": []})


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

    @property
    def program(self) -> int:
        return int(self.process.partition("-")[0])

    @property
    def rank(self) -> int:
        return int(self.process.partition("-")[2])

    @property
    def plain_kind(self) -> str:
        """The kind, whether the model was called for training, evaluation or generation."""
        return self.kind.removeprefix("eval ").removeprefix("generation ")

    @property
    def phase(self) -> Phase:
        return _PHASES[self.plain_kind]

    @property
    def module(self) -> str | None:
        """The module that the tensor belongs to, unless that is the whole model or none."""
        if self.phase == "forward":
            return self.name or None
        if self.phase == "data" or self.kind == "settings":
            return None
        return self.name.rpartition(".")[0] or None


@dataclass(frozen=True)
class Record:
    # Its place in its process's order of execution.
    position: int
    shape: tuple[int, ...] = ()
    dtype: str = ""
    # For floating-point values, their sums and then their norm. For whole numbers, a checksum.
    values: tuple[float, ...] = ()
    checksum: int | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    # Whether it comes after the steps that were traced in full.
    is_followed: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def sketch(self) -> tuple[float, ...]:
        return self.values[:-1]

    @property
    def norm(self) -> float:
        return self.values[-1] if self.values else 0.0

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.sketch))


@dataclass(frozen=True, eq=False)
class JobTrace:
    notes: list[str]
    records: dict[Key, Record]
    exited: frozenset[str] = frozenset()

    def of_kind(self, *kinds: str) -> list[tuple[Key, Record]]:
        return [item for kind in kinds for item in self._by_kind.get(kind, ())]

    def has_passed(self, process: str, step: int) -> bool:
        """Return whether all that the process did in this step was seen, if it did anything."""
        return process in self.exited or step < self._last_steps.get(process, 0)

    @property
    def steps(self) -> int:
        """How many times an optimizer has stepped, on the rank where that is most."""
        return max((key.step for key, _ in self.of_kind("settings")), default=0)

    @functools.cached_property
    def _by_kind(self) -> dict[str, list[tuple[Key, Record]]]:
        by_kind = defaultdict(list)
        for key, record in self.records.items():
            by_kind[key.kind].append((key, record))
        return by_kind

    @functools.cached_property
    def _last_steps(self) -> dict[str, int]:
        return {key.process: key.step for key in self.records}


def is_followed(folder: Path) -> bool:
    """Return whether some process is past its traced steps, and none is still within them."""
    stems = defaultdict(set)
    for file in folder.iterdir():
        stems[file.suffix].add(file.stem)
    return bool(stems[".followed"]) and stems[".jsonl"] <= stems[".followed"] | stems[".exited"]


def collect(folder: Path, destination: Path, notes: Sequence[str] = ()) -> str | None:
    """Join the processes' files into one, named by its content. Return None if it is empty."""
    trace = _File(format=FORMAT, notes=list(notes), processes={}, exited=[])
    for file in sorted(folder.glob("*.jsonl")):
        # A process that was killed may have left half a line.
        lines = list(map(_LINE_OR_NOTE.validate_json, file.read_bytes().split(b"\n")[:-1]))
        trace.notes += [line for line in lines if isinstance(line, str) and line not in trace.notes]
        trace.processes[file.stem] = [line for line in lines if not isinstance(line, str)]
        if file.with_suffix(".exited").exists():
            trace.exited.append(file.stem)
        elif not any(file.with_suffix(state).exists() for state in (".followed", ".stopped")):
            trace.notes.append("A process ended abruptly, so its last step was not observed.")
    if not any(trace.processes.values()):
        return None
    text = trace.model_dump_json().encode()
    in_full = [
        list(itertools.takewhile(lambda line: line[1] != "followed", lines))
        for lines in trace.processes.values()
    ]
    name = f"job-{_digest(repr(in_full).encode())}-{_digest(text)}.json.gz"
    destination.mkdir(parents=True, exist_ok=True)
    files.write_atomically(destination / name, gzip.compress(text, compresslevel=3))
    for calls in folder.glob("*.calls"):
        shutil.copyfile(calls, calls_file(destination / name, int(calls.stem)))
    return name


def calls_file(trace: Path, rank: int) -> Path:
    """Return the file of the functions that a rank called, in a rerun that watched them."""
    return trace.with_name(f"{trace.name}.{rank}.calls")


def traced_steps_of(name: str) -> str:
    """Return what is equal in the names of traces that agree bit for bit in their traced steps.

    How far a job is followed after those depends on the clock.
    """
    return name.rpartition("-")[0]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.lru_cache(maxsize=8)
def stored(name: str) -> JobTrace:
    """Return the trace that a result names."""
    return read(traces.location(name))


def read(file: Path) -> JobTrace:
    """Read a trace. A damaged one is deleted, so that the next run computes it again."""
    try:
        text = gzip.decompress(file.read_bytes())
        found = _Version.model_validate_json(text).format
        if found > FORMAT:
            raise UsageError(
                f"The trace {file} was written by a newer driftbisect. "
                "Upgrade, or set DRIFTBISECT_CACHE to another folder."
            )
        if found == 1:
            trace = _FileOfFormat1.model_validate_json(text).migrated()
        else:
            trace = _File.model_validate_json(text)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        file.unlink()
        raise Error(
            f"The stored trace {file} is damaged, so nothing was compared with it. It has been "
            "removed: run the same command again."
        ) from None

    records, repeats = {}, Counter[tuple[object, ...]]()
    for process, lines in trace.processes.items():
        followed = False
        for position, (step, kind, name, part, shape, dtype, values, facts) in enumerate(lines):
            fields, followed = (process, step, kind, name, part), followed or kind == "followed"
            numbers = () if isinstance(values, int) else array.array("f", base64.b64decode(values))
            checksum = values if isinstance(values, int) else None
            records[Key(*fields, repeats[fields])] = Record(
                position, shape, dtype, tuple(numbers), checksum, facts, followed
            )
            repeats[fields] += 1
    return JobTrace(trace.notes, records, frozenset(trace.exited))
