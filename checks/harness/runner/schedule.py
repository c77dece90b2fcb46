"""Runs cases in parallel, each on GPUs that have room for it."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

from ..cases import Case, rank_count
from ..judging.verdict import Verdict
from .run_case import Storage, run_case

# The scheduler treats the CPU as one more device. As CUDA_VISIBLE_DEVICES, this hides every GPU.
CPU = ""


def run(
    cases: Mapping[str, Case], gpus: Sequence[str], jobs: int, timeout: float, storage: Storage
) -> Iterator[tuple[str, Verdict]]:
    """Yield each case's id and verdict as it ends. A device takes `jobs` cases at a time."""
    # How many more cases each device can take.
    room = Counter(dict.fromkeys(gpus or [CPU], jobs))
    waiting = dict(cases)
    running: dict[Future[Verdict], tuple[str, list[str]]] = {}
    size = max(1, min(jobs * len(room), len(cases)))
    with ProcessPoolExecutor(size, multiprocessing.get_context("fork")) as pool:
        while waiting or running:
            for name, case in list(waiting.items()):
                if not any(room.values()):
                    break
                if devices := take(room, rank_count(case)):
                    del waiting[name]
                    future = pool.submit(_run_on_devices, name, case, devices, timeout, storage)
                    running[future] = name, devices
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                name, devices = running.pop(done)
                room.update(devices)
                yield name, done.result()


def take(room: Counter[str], ranks: int) -> list[str]:
    """Reserve a device for each rank, or every device if there are fewer devices than ranks.

    Return no devices, and reserve nothing, until that many have room.
    """
    emptiest = room.most_common(ranks)
    if not all(free for _, free in emptiest):
        return []
    devices = [device for device, _ in emptiest]
    room.subtract(devices)
    return devices


def _run_on_devices(
    name: str, case: Case, devices: list[str], timeout: float, storage: Storage
) -> Verdict:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    started = time.monotonic()
    verdict = run_case(name, case, "cpu" if devices == [CPU] else "cuda", timeout, storage)
    verdict.seconds = time.monotonic() - started
    return verdict
