"""In a run that is profiled, records every few milliseconds what the main thread is doing.

`workloads/command/cost/profile.py` reads the files. No verdict rests on such a run's times.
"""

from __future__ import annotations

import _thread
import os
import sys
import time
from pathlib import Path
from types import FrameType
from typing import Any

from ..patching import after_import
from . import process, records

# A long run is sampled less often, so that it leaves a few times this many samples.
SECONDS_BETWEEN_SAMPLES, MOST_SAMPLES = 0.002, 10_000
# The process that this one is a fork of, or else this one.
_ORIGIN = os.getpid()


def start() -> None:
    sys.setswitchinterval(SECONDS_BETWEEN_SAMPLES / 4)
    after_import("torch", _keep_backward_in_this_thread)
    _start_sampling()
    os.register_at_fork(after_in_child=_start_sampling)


def _keep_backward_in_this_thread(torch: Any) -> None:
    if hasattr(torch.autograd, "set_multithreading_enabled"):
        torch.autograd.set_multithreading_enabled(False)


def _start_sampling() -> None:
    file = Path(records.folder(), f"{_ORIGIN}-{os.getpid()}.samples")
    file.touch()
    _thread.start_new_thread(_sample, (_thread.get_ident(), str(file)))


def _sample(thread: int, file: str) -> None:
    """Write a line for each sample. The first sample of a stack gives its frames too."""
    numbers: dict[tuple[tuple[str, int, str], ...], int] = {}
    started = time.monotonic()
    while True:
        frame = sys._current_frames().get(thread)  # there is none while Python loads the program
        frames = _frames(frame) if process.is_at_work() else ()
        del frame  # it would keep the function's tensors alive
        sample: records.Record = {"time": time.monotonic()}
        if frames not in numbers:
            numbers[frames], sample["frames"] = len(numbers), frames
        sample["stack"] = numbers[frames]
        sample["held"] = records.host_memory().get("held", 0)
        sample["gpu"] = records.gpu_memory().get("gpu", 0)
        records.append(file, sample)
        time.sleep(max(SECONDS_BETWEEN_SAMPLES, (sample["time"] - started) / MOST_SAMPLES))


def _frames(frame: FrameType | None) -> tuple[tuple[str, int, str], ...]:
    """Return the file, first line and name of each running function, the innermost first."""
    found = []
    while frame:
        found.append((frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_code.co_name))
        frame = frame.f_back
    return tuple(found)
