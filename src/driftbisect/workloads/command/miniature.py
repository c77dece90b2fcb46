"""Sets up a run of the job in miniature, keeps it small, and reads what was altered in it.

`environments/startup/miniature` does the shrinking, inside the job's processes.
"""

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import psutil

from driftbisect.environments.environment import HOOK
from driftbisect.machine import memory
from driftbisect.model.result import Alteration, Result
from driftbisect.packages import gpu_only
from driftbisect.util import paths
from driftbisect.workloads.command import cluster_programs
from driftbisect.workloads.command.run_folder import RunFolder
from driftbisect.workloads.command.tracing import job_trace
from driftbisect.workloads.command.what_ran import skip

LENGTH = 256
CANNOT = "the job cannot run in miniature"
MOST_MEMORY, MOST_WRITTEN = 12 << 30, 4 << 30
SECONDS_BETWEEN_LOOKS = 0.25


class Miniature:
    def __init__(
        self, folder: RunFolder, length: int | None, checkpoints: Path, has_gpus: bool
    ) -> None:
        """`checkpoints` is where the stacks of one comparison share their tiny models."""
        self._recording, self._has_gpus = folder.recording, has_gpus
        self.variables = {
            "DRIFTBISECT_TINY": str(length or LENGTH),
            "DRIFTBISECT_HARNESS": str(paths.CHECKS / "harness" / "__init__.py"),
            "DRIFTBISECT_CHECKPOINTS": str(checkpoints),
            # With huge pages, the logits of a large vocabulary cost far fewer page faults.
            "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
        }
        self._most_memory = min(MOST_MEMORY, memory.available() * 3 // 4)
        self._written: dict[int, int] = {}
        self._looked, self._excess = 0.0, ""
        cluster_programs.write(folder.scripts, has_gpus)

    def reason_to_stop(self, processes: Iterable[psutil.Process]) -> str:
        """Return why the job must be stopped, if it takes too much memory or disk."""
        if time.monotonic() - self._looked < SECONDS_BETWEEN_LOOKS:
            return ""
        self._looked, held = time.monotonic(), {}
        for process in processes:
            with contextlib.suppress(psutil.Error), process.oneshot():
                held[process] = process.memory_info().rss
                self._written[process.pid] = process.io_counters().write_bytes
        if sum(held.values()) > self._most_memory:
            held = {process: _own_memory(process) for process in held}
        if sum(held.values()) > self._most_memory:
            self._excess = (
                f"it takes over {self._most_memory / 2**30:.0f} GB of memory, most of it in "
                f"{_program(max(held, key=held.__getitem__))}{self._last_read()}"
            )
        elif max(self._written.values(), default=0) > MOST_WRITTEN:
            self._excess = f"it writes over {MOST_WRITTEN >> 30} GB{self._last_read()}"
        return self._excess

    def finish(self, result: Result) -> None:
        """Add what was altered to the result, and take its verdict if the job was not shrunk."""
        events = self._recording.events("altered")
        for _, kind, name, before, after, package in dict.fromkeys(map(tuple, events)):
            result.alterations.append(Alteration(kind=kind, name=name, before=before, after=after))  # type: ignore[arg-type]
            if package in result.ran:
                result.ran[package] = False
        result.warnings += [
            f"{method} really sharded: rank 0 trained {int(held):,} of {int(whole):,} values."
            for _, method, held, whole in self._recording.events("sharded")
        ]
        causes = [cause for _, cause in self._recording.events("refused")]
        if cause := next(
            filter(
                None,
                [
                    *causes,
                    self._excess,
                    "" if self._has_gpus else _needs_a_gpu(result),
                    self._own_fault(result),
                ],
            ),
            "",
        ):
            skip(result, f"{CANNOT}: {cause}")
            result.trace = None

    def _own_fault(self, result: Result) -> str:
        """Return the cause if the job failed in the code that shrinks it, and not in its own."""
        traceback = next(
            (event[-1] for event in self._recording.events("failure") if event[-1]), ""
        )
        frames = re.findall(r'^  File "(.*)", line \d+, in .*\n(    .*)?', traceback, re.M)
        file, code = frames[-1] if frames and result.failed else ("", "")
        is_ours = any(map(Path(file).is_relative_to, [HOOK.parents[1] / "miniature", paths.CHECKS]))
        # A wrapper that only hands on the job's arguments is not to blame if they are refused.
        if is_ours and "usual(" not in code:
            return f"driftbisect's {Path(file).name} does not fit this stack ({result.message})"
        return ""

    def _last_read(self) -> str:
        """Name the largest of the user's files that the job has read, which is the likely cause."""
        read = {path for _, path in self._recording.events("opened") if Path(path).is_file()}
        largest = max(read, key=os.path.getsize, default="")
        size = Path(largest).stat().st_size if largest else 0
        return (
            f", after it opened {Path(largest).name} of {size / 2**30:.1f} GB"
            if size > 1 << 28
            else ""
        )


def _own_memory(process: psutil.Process) -> int:
    """Return its share of the memory that is not a mapped file. That is slower to read than RSS."""
    with contextlib.suppress(OSError):
        totals = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        return 1024 * sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", totals, re.M)))
    return 0


def _program(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return next(
            (Path(word).name for word in process.cmdline() if word.endswith(".py")), process.name()
        )
    return "a process that has ended"


def _needs_a_gpu(result: Result) -> str:
    """Return the cause, if the job has failed for lack of a GPU."""
    missing = re.search(r"No module named '(\w+)", result.message)
    if missing and gpu_only.by_name(missing[1].replace("_", "-")):
        return f"it imports {missing[1]} itself, which needs a GPU"
    if result.cause == "machine" and re.search("CUDA|NVIDIA", result.message):
        return f"it needs a GPU in {result.raised_in or 'its code'}, which has no equal on a CPU"
    return ""


def learns_nothing(result: Result) -> str:
    """Return why a run that means to train would look the same on any stack, if it would."""
    if not (result.alterations and result.trace):
        return ""
    trace = job_trace.stored(result.trace)
    gradients = [record for _, record in trace.of_kind("gradient")]
    if gradients and not trace.steps:
        return f"{CANNOT}: its first rows are too few for one update"
    if gradients and not any(record.is_finite and record.norm for record in gradients):
        return (
            f"{CANNOT}: no gradient is a number other than zero. If its rows were cut short of "
            "their labels, raise --tiny-length"
        )
    return ""


def hidden_difference(old: Result, new: Result) -> str:
    """Describe a size that differs between two stacks, and that was cut to the same on both."""
    asked: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
    for sizes, result in zip(asked, (old, new), strict=True):
        for one in (one for one in result.alterations if one.kind in ("training", "model")):
            sizes[one.name].add(one.before)
    for name in sorted(asked[0].keys() & asked[1].keys()):
        if asked[0][name].isdisjoint(asked[1][name]):
            before, after = (" or ".join(sorted(sizes[name])) for sizes in asked)
            return f"at full size, {name} changes from {before} to {after}"
    return ""
