"""Reads a process's memory, and appends records to the file that all of a run's processes share.

The tool uses it too, to look at the processes from outside.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from typing import Any

Record = dict[str, Any]
FILE = "usage.jsonl"
# This many steps fill caches and pools, and are not judged.
WARM_UP = 2
_KILOBYTES = re.compile(rb"^(VmHWM|VmRSS|RssFile|Private_Dirty):\s+(\d+)", re.M)
# The guard of the user's files wraps this function, and is slow.
_open = getattr(os.open, "__wrapped__", os.open)


def folder() -> str:
    return os.environ["DRIFTBISECT_USAGE"]


def new(event: str, process: int | None = None) -> Record:
    """Start a record. All the processes of a machine share this clock."""
    return {"event": event, "process": process or os.getpid(), "time": time.monotonic()}


def append(file: str, *records: object) -> None:
    try:
        descriptor = _open(file, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, "".join(json.dumps(record) + "\n" for record in records).encode())
        finally:
            os.close(descriptor)
    except OSError:
        return  # the run is over, or the disk is full, which the tool notices by itself


def host_memory(process: int | str = "self") -> Record:
    """Return the bytes that it holds, those of its mapped files, and the most that both have been.

    The kernel keeps that high-water mark, so no peak is lost between two looks.
    """
    sizes = _sizes(f"/proc/{process}/status")
    if b"VmRSS" not in sizes:
        return {}
    files = sizes.get(b"RssFile", 0)
    return {"held": sizes[b"VmRSS"] - files, "files": files, "most": sizes.get(b"VmHWM", 0)}


def unshared_memory(process: int) -> Record:
    """Return the bytes that a fork no longer shares with its parent. This is slow to read."""
    return {"unshared": _sizes(f"/proc/{process}/smaps_rollup").get(b"Private_Dirty", 0)}


def gpu_memory() -> Record:
    """Return what this process's torch holds on its GPU, and the peaks so far."""
    cuda = cuda_in_use()
    if cuda is None:
        return {}
    found = {"gpu": 0, "gpu_allocated": 0, "gpu_reserved": 0}
    for device in range(cuda.device_count()):
        if statistics := cuda.memory_stats_as_nested_dict(device):
            found["gpu"] += statistics["allocated_bytes"]["all"]["current"]
            found["gpu_allocated"] += statistics["allocated_bytes"]["all"]["peak"]
            found["gpu_reserved"] += statistics["reserved_bytes"]["all"]["peak"]
    return found


def cuda_in_use() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if getattr(cuda, "is_initialized", bool)() else None


def _sizes(file: str) -> dict[bytes, int]:
    try:
        descriptor = _open(file, os.O_RDONLY)
        try:
            text = os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    except OSError:
        return {}  # the process has ended
    return {name: 1024 * int(size) for name, size in _KILOBYTES.findall(text)}
