"""In a rerun, records which functions of one package run, when, and roughly what they return.

`workloads/command/tracing/changed_code.py` reads the file, to find the change behind a divergence.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..guard import stopping
from .hooks import Tracers
from .seeds import launched_rank
from .shards import local_part
from .summaries import as_reals

# Of each function, this many calls are recorded in each step, with this many numbers of a result.
MOST_CALLS, MOST_NUMBERS = 4, 40
# A function belongs to a module if one of the module's methods is this near above it.
MOST_FRAMES = 6


def watch(torch: Any, tracers: Tracers, folders: Sequence[str], last_step: int) -> None:
    """Record the calls of the functions in these folders, and stop the job after that step."""
    watched, counts = set(folders), Counter[tuple[CodeType, int]]()
    is_watched: dict[str, bool] = {}
    # Python cannot watch the threads that autograd starts for GPUs.
    if hasattr(torch.autograd, "set_multithreading_enabled"):
        torch.autograd.set_multithreading_enabled(False)

    def now() -> tuple[int, int]:
        """Return the step, and how many records the trace has so far."""
        tracer = tracers.get(os.getpid())
        return (tracer.writer.step, tracer.writer.count) if tracer else (1, 0)

    def on_call(frame: FrameType, *_: Any) -> Any:
        code, file = frame.f_code, frame.f_code.co_filename
        if file not in is_watched:
            is_watched[file] = str(Path(file).resolve().parent) in watched
        if not is_watched[file] or code.co_name.startswith("<"):
            return None
        step, start = now()
        if step > last_step + 1:
            stopping.stop("it would run on, with all its functions seen")
        if counts[code, step] >= MOST_CALLS or _is_importing(frame):
            return None
        counts[code, step] += 1
        call = {"file": os.path.realpath(file), "line": code.co_firstlineno, "start": start}
        call["module"] = _module_around(torch, frame)
        _write(call)  # it may never return

        def on_return(frame: FrameType, event: str, value: Any) -> Any:
            if event == "return":
                result = frame.f_locals.get("self") if value is None else value
                numbers = dict(itertools.islice(_numbers(torch, result, ""), MOST_NUMBERS))
                _write({**call, "end": now()[1], "result": numbers})
            return on_return

        frame.f_trace_lines = False
        return on_return

    threading.settrace(on_call)
    sys.settrace(on_call)


def _write(call: Mapping[str, Any]) -> None:
    with Path(os.environ["DRIFTBISECT_TRACE"], f"{launched_rank()}.calls").open("a") as file:
        file.write(json.dumps(call) + "\n")


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _module_around(torch: Any, frame: FrameType | None) -> str:
    """Return the class of the nearest module that is being built or run."""
    for _ in range(MOST_FRAMES):
        if frame and frame.f_code.co_varnames[:1] == ("self",):
            owner = type(frame.f_locals.get("self"))
            if issubclass(owner, torch.nn.Module):
                return owner.__name__
        frame = frame and frame.f_back
    return ""


def _numbers(torch: Any, value: Any, name: str, depth: int = 3) -> Iterator[tuple[str, float]]:
    """Yield the numbers in a value, each with the path to it. A tensor gives a weighted sum."""
    try:
        if isinstance(value, (int, float)):
            yield name, float(value)
        elif isinstance(value, torch.Tensor):
            flat = as_reals(torch, local_part(torch, value))[:100_000].double().cpu()
            yield name, float(flat.abs() @ (torch.arange(len(flat)) % 7 + 1).double())
        elif depth and not isinstance(value, (str, bytes)):
            for key, item in itertools.islice(_parts(value), MOST_NUMBERS):
                yield from _numbers(torch, item, f"{name}.{key}", depth - 1)
    except Exception:
        return  # an error here would become one of the user's program


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    is_a_table = hasattr(type(value), "num_rows") or hasattr(type(value), "nbytes")
    if isinstance(value, (dict, list, tuple)) or (is_a_table and isinstance(value, Sized)):
        yield "length", len(value)
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, (list, tuple)):
        yield from enumerate(value)
    else:
        yield from vars(value).items()
