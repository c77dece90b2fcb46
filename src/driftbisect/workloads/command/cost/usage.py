"""Works out what one run of the job has used, from the records of `startup/usage`."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from driftbisect.environments.startup.usage.records import WARM_UP, Record
from driftbisect.model.cost import GPU_ALLOCATED, GPU_RESERVED, MEMORY

# These are reported, and not judged.
APART = ("imports", "compilation")
Span = tuple[float, float]
# Bytes, by case.
Memory = dict[str, float]


@dataclass(frozen=True)
class Step:
    """A step after the warm-up."""

    process: int
    span: Span
    # Without any import or compilation in it.
    seconds: float
    # Of all processes, at its end and at most until then.
    held: Memory
    peak: Memory


@dataclass(frozen=True)
class Usage:
    steps: list[Step]
    # The seconds of the whole run, without those that are `apart`.
    work: float
    apart: dict[str, float]
    peak: Memory
    was_stopped: bool


def read(file: Path, was_stopped: bool) -> Usage | None:
    """Return None if the job started no Python of the stack."""
    # A process that was killed may have left half a line.
    lines = file.read_bytes().split(b"\n")[:-1]
    records = sorted(map(json.loads, lines), key=lambda record: record["time"])
    of_python = [record["time"] for record in records if record["event"] not in ("seen", "gone")]
    if not of_python:
        return None
    spans = {what: list(_spans(records, what)) for what in APART}
    not_work = [span for own in spans.values() for _, span in own]

    machine, steps = _Machine(), []
    starts = {id(end): start for start, end in _warm_steps(records)}
    for record in records:
        machine.take(record)
        if start := starts.get(id(record)):
            span, process = (start["time"], record["time"]), record["process"]
            inside = [
                s for own in spans.values() for p, s in own if p == process and s[1] > span[0]
            ]
            seconds = record.get("seconds", span[1] - span[0]) - _length(inside, span)
            steps.append(Step(process, span, seconds, machine.held(), dict(machine.peak)))

    # A helper may import while the job works. Then that is the job's time all the same.
    busy = list(_busy_spans(records))

    def work_between(start: float, end: float) -> float:
        only_apart = _length([*not_work, *busy], (start, end)) - _length(busy, (start, end))
        return end - start - only_apart

    apart = {what: _length(span for _, span in own) for what, own in spans.items()}
    if steps:
        apart["start-up"] = work_between(of_python[0], steps[0].span[0])
    if steps and not was_stopped:
        apart["after the steps"] = work_between(steps[-1].span[1], of_python[-1])
    work = work_between(of_python[0], of_python[-1])
    return Usage(steps, work, apart, machine.peak, was_stopped)


def _warm_steps(records: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Yield the records before and after each step. Ranks step together, so one stands for all."""
    by_process = defaultdict(list)
    for record in records:
        if record["event"] == "step":
            by_process[record["process"]].append(record)
    free_from = -math.inf
    for own in by_process.values():
        if own[0]["time"] > free_from and len(own) > WARM_UP:
            yield from pairwise(own[WARM_UP - 1 :])
            free_from = own[-1]["time"]


def _spans(records: Sequence[Record], event: str) -> Iterator[tuple[int, Span]]:
    """Yield each process that has turned from its work to this, and from when until when."""
    since: dict[int, float] = {}
    for record in records:
        process = record["process"]
        if record["event"] == event:
            since[process] = record["time"]
        elif record["event"] in ("work", "end") and process in since:
            yield process, (since.pop(process), record["time"])


def _busy_spans(records: Sequence[Record]) -> Iterator[Span]:
    """Yield when a Python process was at its work, and kept at least half a core busy with it."""
    at_work: dict[int, Record] = {}
    for record in (record for record in records if "cpu" in record):
        event, last = record["event"], at_work.pop(record["process"], None)
        if last and record["cpu"] - last["cpu"] > (record["time"] - last["time"]) / 2:
            yield last["time"], record["time"]
        if event in ("start", "fork", "work") or (last and event not in (*APART, "end")):
            at_work[record["process"]] = record


def _length(spans: Iterable[Span], within: Span = (-math.inf, math.inf)) -> float:
    """Return for how long any of the spans lasts."""
    total, reached = 0.0, within[0]
    for start, end in sorted(spans):
        total += max(0.0, min(end, within[1]) - max(start, reached))
        reached = max(reached, end)
    return total


@dataclass
class _Process:
    # The last record with its memory.
    last: Record
    # What it held at its start, as a fork does, and what its imports have added.
    inherited: float = 0.0
    imported: float = 0.0
    # What it held when the import or compilation that is under way began.
    paused_at: float | None = None
    held: Memory = field(default_factory=dict)
    peak: Memory = field(default_factory=lambda: defaultdict(float))

    def take(self, record: Record) -> None:
        if self.paused_at is None:
            self._count(record)
        elif record["event"] == "work":
            self.imported += record["held"] - self.paused_at
            self.paused_at = None
        if record["event"] in APART:
            self.paused_at = record["held"]
        self.last = record

    def _count(self, record: Record) -> None:
        held = record["held"] - self.inherited - self.imported
        peaks = [held, record.get("unshared", 0) - self.imported]
        if record["most"] > self.last["most"]:
            files = max(record["files"], self.last["files"])
            peaks.append(record["most"] - files - self.inherited - self.imported)
        self.held[MEMORY] = max(held, 0)
        self.peak[MEMORY] = max(self.peak[MEMORY], *peaks)
        if "gpu" in record:
            self.held |= {GPU_ALLOCATED: record["gpu"], GPU_RESERVED: record["gpu_reserved"]}
            self.peak[GPU_ALLOCATED] = max(self.peak[GPU_ALLOCATED], record["gpu_allocated"])
            self.peak[GPU_RESERVED] = max(self.peak[GPU_RESERVED], record["gpu_reserved"])


class _Machine:
    """The job's running processes. Its peak adds up theirs, even where they do not coincide."""

    def __init__(self) -> None:
        self._running: dict[int, _Process] = {}
        self._ended: set[int] = set()
        self.peak: Memory = defaultdict(float)

    def take(self, record: Record) -> None:
        event, number = record["event"], record["process"]
        if "held" in record:
            if event in ("start", "fork"):
                self._running[number] = _Process(record, inherited=record["held"])
            elif number in self._running:
                self._running[number].take(record)
            elif number not in self._ended:
                # This first look is not counted: until its `exec`, a child is its parent's twin.
                self._running[number] = _Process(record)
            for case, total in _added(one.peak for one in self._running.values()).items():
                self.peak[case] = max(self.peak[case], total)
        if event in ("end", "gone"):
            self._running.pop(number, None)
            self._ended.add(number)

    def held(self) -> Memory:
        return _added(process.held for process in self._running.values())


def _added(parts: Iterable[Memory]) -> Memory:
    total: Memory = defaultdict(float)
    for part in parts:
        for case, size in part.items():
            total[case] += size
    return total
