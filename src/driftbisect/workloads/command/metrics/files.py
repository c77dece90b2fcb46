"""Reads values from the files that a run wrote: Trainer's state, TensorBoard logs, JSON lines."""

import itertools
import json
import os
import re
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from driftbisect.workloads.command.metrics.reading import Reading, Source, of_record

TRAINER_STATE = "trainer_state.json"
# The search for files stops at this depth, and after this many folders. It enters only the newest
# folders in each, which keeps it out of most of a data set.
DEEPEST, MOST_FOLDERS, MOST_CHILDREN = 8, 2_000, 50
# A file server's clock may be behind ours.
CLOCK_SLACK_SECONDS = 600
# A larger file of JSON lines holds data, and not a log.
LARGEST_LOG = 200_000_000
_METRIC_FILE = re.compile(r"trainer_state\.json$|.*\.tfevents\.|.*\.(jsonl|ndjson)$")
_ENDING_BYTES = 1024


class _Version(NamedTuple):
    modified: int
    size: int
    # The last bytes. If they are still in place after the run, the run has appended to the file.
    ending: bytes


class WrittenFiles:
    """Notes the metric files that exist before a run, to read only what the run adds to them."""

    def __init__(self, command: str, current: Path) -> None:
        """`current` is the folder that the command runs in."""
        self._current = current
        words = re.findall(r"""'([^']+)'|"([^"]+)"|([^\s'"=;&|<>]+)""", command)
        named = [os.path.expandvars("".join(word)) for word in words]
        outside = [word for word in named if re.match(r"(~|\.\.)?/\w", word)]
        self._places = [current, *(Path(os.path.expanduser(w)).absolute() for w in outside)]  # noqa: PTH111
        self._earliest = (time.time() - CLOCK_SLACK_SECONDS) * 1e9
        self._before = _versions(self._places)

    def read(self, output: Path) -> Iterator[Reading]:
        """Yield the values written since. `output` is the folder that the run had to itself."""
        states = []
        for file, version in sorted(_versions([*self._places, output]).items()):
            old = self._before.get(file)
            if version == old or version.modified < self._earliest:
                continue
            where = str(file).replace(str(output), "$DRIFTBISECT_OUTPUT")
            where = where.removeprefix(f"{self._current}/")
            with file.open("rb") as opened:
                if file.name == TRAINER_STATE:
                    states.append((_log_history(opened), where))
                    continue
                if old and version.size > old.size and _ending(opened, old.size) == old.ending:
                    opened.seek(old.size)
                else:
                    opened.seek(0)
                if ".tfevents." in file.name:
                    yield from _events(opened, str(Path(where).parent))
                elif version.size - opened.tell() <= LARGEST_LOG:
                    yield from _json_lines(opened, where)
        # Each checkpoint holds the history so far, so the longest has all of it.
        history, where = max(states, key=lambda state: len(state[0]), default=([], ""))
        for entry in history:
            yield from of_record(entry, Source.TRAINER_STATE, where, "")


def _versions(places: Iterable[Path]) -> dict[Path, _Version]:
    versions = {}
    for place in places:
        for file in itertools.chain([place], _files_below(place)):
            if _METRIC_FILE.match(file.name) and os.access(file, os.R_OK) and file.is_file():
                status = file.stat()
                with file.open("rb") as opened:
                    ending = _ending(opened, status.st_size)
                versions[file.resolve()] = _Version(status.st_mtime_ns, status.st_size, ending)
    return versions


def _files_below(top: Path) -> Iterator[Path]:
    for folder, children, names in itertools.islice(os.walk(top), MOST_FOLDERS):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in children
        if is_environment or len(Path(folder).relative_to(top).parts) >= DEEPEST:
            children.clear()
        visible = [Path(folder, child) for child in children if not child.startswith((".", "__"))]
        newest = sorted(visible, key=_modified, reverse=True)[:MOST_CHILDREN]
        children[:] = [child.name for child in newest]
        yield from (Path(folder, name) for name in names if _METRIC_FILE.match(name))


def _modified(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:  # another program has just removed it
        return 0.0


def _ending(file: BinaryIO, size: int) -> bytes:
    file.seek(max(size - _ENDING_BYTES, 0))
    return file.read(min(size, _ENDING_BYTES))


def _log_history(file: BinaryIO) -> list[dict[str, Any]]:
    try:
        return [dict(entry) for entry in json.load(file)["log_history"]]
    except (ValueError, KeyError, TypeError):
        return []  # the run ended while it wrote the file


def _json_lines(file: BinaryIO, where: str) -> Iterator[Reading]:
    for line in file:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield from of_record(record, Source.FILE, where, "")


def _events(file: BinaryIO, where: str) -> Iterator[Reading]:
    """Read the scalars of a TensorBoard log, up to its end or to a record that was cut short."""
    # These are slow to import, and most runs write no such log.
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorboardX.proto.event_pb2 import Event  # type: ignore[import-untyped]

    # A record is its length, a checksum, an event, and another checksum.
    while len(header := file.read(12)) == 12:
        length, _ = struct.unpack("<QI", header)
        if file.tell() + length > os.fstat(file.fileno()).st_size:
            return
        try:
            event = Event.FromString(file.read(length))
        except DecodeError:
            return
        file.read(4)
        scalars = {entry.tag: _scalar(entry) for entry in event.summary.value}
        yield from of_record({**scalars, "global_step": event.step}, Source.FILE, where, "")


def _scalar(entry: Any) -> float | None:
    """torch writes a plain number by default. TensorFlow writes a tensor without dimensions."""
    if entry.HasField("simple_value"):
        return float(entry.simple_value)
    tensor = entry.tensor
    if tensor.tensor_shape.dim:
        return None
    if code := {1: "<f", 2: "<d"}.get(tensor.dtype):
        if len(tensor.tensor_content) == struct.calcsize(code):
            return float(struct.unpack(code, tensor.tensor_content)[0])
        return next(iter([*tensor.float_val, *tensor.double_val]), None)
    return None
