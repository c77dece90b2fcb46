"""Runs cases side by side, each on GPUs or cores that have room for it."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from ..cases import Case, rank_count
from ..judging.verdict import Verdict
from .process_group import gpus_are_exclusive, ranks_per_node
from .run_case import Storage, run_case
from .warm import WarmWorkers

# The scheduler treats the CPU as one more device. As CUDA_VISIBLE_DEVICES, this hides every GPU.
CPU = ""
_FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Limits:
    gpus: Sequence[str]
    # How many cases run at once on each GPU, and on the CPU.
    jobs: int
    timeout: float
    # The cases that may run in processes which earlier cases have used.
    warm: frozenset[str] = frozenset()


def run(
    cases: Mapping[str, Case], limits: Limits, storage: Storage
) -> Iterator[tuple[str, Verdict]]:
    """Yield each case's id and verdict as it ends."""
    # How many more cases each device can take.
    gpu_room = Counter(dict.fromkeys(limits.gpus, 1 if gpus_are_exclusive() else limits.jobs))
    cpu_room = Counter({CPU: limits.jobs})
    # Cases that compile kernels come first, so that the others run meanwhile.
    in_order = _interleaved(cases) if limits.gpus else cases
    waiting = sorted(in_order, key=lambda name: not cases[name].kernels)
    idle: list[_Lane] = []
    running: dict[Connection, tuple[str, _Lane, Counter[str]]] = {}
    # Until one of those has ended, more of them would only take up room and wait for its build.
    most_compiling = 1

    while waiting or running:
        for name in list(waiting):
            if not any(gpu_room.values()) and not any(cpu_room.values()):
                break
            case = cases[name]
            room = gpu_room if limits.gpus and "torch" in case.needs else cpu_room
            compiling = sum(cases[other].kernels for other, _, _ in running.values())
            if case.kernels and compiling >= most_compiling:
                continue
            if devices := take(room, ranks_per_node(rank_count(case))):
                waiting.remove(name)
                lane = _idle_lane(idle, devices) or _Lane(devices, cases, limits, storage)
                lane.connection.send(name)
                running[lane.connection] = name, lane, room
        for connection in wait(list(running)):
            assert isinstance(connection, Connection)
            name, lane, room = running.pop(connection)
            room.update(lane.devices)
            idle.append(lane)
            if cases[name].kernels:
                most_compiling = len(cases)
            yield name, connection.recv()
    for lane in idle:
        lane.close()


def _interleaved(cases: Mapping[str, Case]) -> list[str]:
    """Spread each check's cases over the run, since some keep the GPU busy and others a core."""
    totals, seen, places = Counter(map(type, cases.values())), Counter[type](), {}
    for name, case in cases.items():
        seen[type(case)] += 1
        places[name] = seen[type(case)] / (totals[type(case)] + 1)
    return sorted(cases, key=places.__getitem__)


def take(room: Counter[str], ranks: int) -> list[str]:
    """Reserve a device for each rank, or every device if there are fewer devices than ranks.

    Return no devices, and reserve nothing, until that many have room.
    """
    emptiest = dict(room.most_common(ranks))
    if not all(emptiest.values()):
        return []
    devices = [device for device in room if device in emptiest]
    room.subtract(devices)
    return devices


def _idle_lane(idle: list[_Lane], devices: list[str]) -> _Lane | None:
    """Take a lane on just these devices. If there is none, end those that hold memory on them."""
    for lane in idle:
        if lane.devices == devices:
            idle.remove(lane)
            return lane
    for lane in [lane for lane in idle if set(lane.devices) & set(devices)]:
        idle.remove(lane)
        lane.close()
    return None


class _Lane:
    """A process that runs one case after another on the same devices. Send it a case's id."""

    def __init__(
        self, devices: list[str], cases: Mapping[str, Case], limits: Limits, storage: Storage
    ) -> None:
        self.devices = devices
        self._limits, self._storage = limits, storage
        self.connection, other_end = _FORK.Pipe()
        _FORK.Process(target=self._serve, args=(other_end, cases)).start()
        other_end.close()

    def close(self) -> None:
        self.connection.send(None)

    def _serve(self, connection: Connection, cases: Mapping[str, Case]) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.devices)
        warm = WarmWorkers()
        try:
            while name := connection.recv():
                started = time.monotonic()
                verdict = self._run(name, cases[name], warm if name in self._limits.warm else None)
                verdict.seconds = time.monotonic() - started
                connection.send(verdict)
        finally:
            warm.workers.close()

    def _run(self, name: str, case: Case, warm: WarmWorkers | None) -> Verdict:
        """Run the case. From processes that an earlier case has used, only a pass is believed."""
        device = "cpu" if self.devices == [CPU] else "cuda"
        ranks_share = device == "cuda" and ranks_per_node(rank_count(case)) > len(self.devices)
        if ranks_share and gpus_are_exclusive():
            return Verdict("skip", message="needs a GPU for each rank, in exclusive mode")
        # Compiled kernels keep global workspaces, and a whole run measures its process's memory.
        if case.kernels or case.baselines or gpus_are_exclusive():
            warm = None
        were_used = bool(warm and warm.cases)
        verdict = run_case(name, case, device, self._limits.timeout, self._storage, warm)
        if warm and were_used and verdict.outcome != "pass":
            warm.discard()
            verdict = run_case(name, case, device, self._limits.timeout, self._storage, warm)
        return verdict
