"""Runs cases side by side, each on GPUs that have room for it."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

from . import launch
from .cases import Case, rank_count
from .verdict import Verdict

# To the scheduler the CPU is one more device. Its address hides every GPU.
CPU = ""


def run(
    cases: Mapping[str, Case], gpus: Sequence[str], jobs: int, timeout: float
) -> Iterator[tuple[str, Verdict]]:
    """`jobs` is the number of cases that one device takes at a time."""
    room = Counter(dict.fromkeys(gpus or [CPU], jobs))
    waiting = dict(cases)
    running: dict[Future[Verdict], tuple[str, list[str]]] = {}
    size = min(jobs * len(room), len(cases))
    with ProcessPoolExecutor(size, multiprocessing.get_context("fork")) as pool:
        while waiting or running:
            for name, case in list(waiting.items()):
                if not any(room.values()):
                    break
                if devices := take(room, rank_count(case)):
                    running[pool.submit(_lead, waiting.pop(name), devices, timeout)] = name, devices
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                name, devices = running.pop(done)
                room.update(devices)
                yield name, done.result()


def take(room: Counter[str], ranks: int) -> list[str]:
    """A device for each rank, or all if there are too few. None until that many have room."""
    emptiest = room.most_common(ranks)
    devices = [device for device, _ in emptiest] if emptiest[-1][1] else []
    room.subtract(devices)
    return devices


def _lead(case: Case, devices: list[str], timeout: float) -> Verdict:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    started = time.monotonic()
    verdict = launch.run_case(case, "cpu" if devices == [CPU] else "cuda", timeout)
    verdict.seconds = time.monotonic() - started
    return verdict
