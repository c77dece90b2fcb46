"""Sets up one run of the job in miniature, and reads what was altered in it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import psutil

from driftbisect.environments.environment import HOOK
from driftbisect.model.result import Alteration, Result
from driftbisect.packages import gpu_only
from driftbisect.util import paths
from driftbisect.workloads.command.miniature import CANNOT, cluster_programs
from driftbisect.workloads.command.miniature.limits import Limits
from driftbisect.workloads.command.run_folder import RunFolder
from driftbisect.workloads.command.what_ran import skip

LENGTH = 256
_FRAME = re.compile(r'^  File "(.*)", line \d+, in .*\n(    .*)?', re.M)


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
        self._limits = Limits(folder.recording)
        cluster_programs.write(folder.scripts, has_gpus)

    def look_at(self, processes: Iterable[psutil.Process]) -> str:
        """Return why the job must be stopped, if it must."""
        return self._limits.reason_to_stop(processes)

    def finish(self, result: Result) -> None:
        """Add what was altered to the result, and take its verdict if the job was not shrunk."""
        for _, *fields, package in dict.fromkeys(map(tuple, self._recording.events("altered"))):
            named = dict(zip(Alteration.model_fields, fields, strict=True))
            result.alterations.append(Alteration.model_validate(named))
            if package in result.ran:
                result.ran[package] = False
        result.warnings += [
            f"{method} really sharded: rank 0 trained {int(held):,} of {int(whole):,} values."
            for _, method, held, whole in self._recording.events("sharded")
        ]
        causes = [cause for _, cause in self._recording.events("refused")]
        causes += [self._limits.excess, self._own_fault(result)]
        causes += [] if self._has_gpus else [_needs_a_gpu(result)]
        if cause := next(filter(None, causes), ""):
            skip(result, f"{CANNOT}: {cause}")
            result.trace = None

    def _own_fault(self, result: Result) -> str:
        """Return the cause if the job failed in the code that shrinks it, and not in its own."""
        tracebacks = (event[-1] for event in self._recording.events("failure"))
        frames = _FRAME.findall(next(filter(None, tracebacks), ""))
        file, code = frames[-1] if frames and result.failed else ("", "")
        is_ours = any(map(Path(file).is_relative_to, [HOOK.parents[1] / "miniature", paths.CHECKS]))
        # A wrapper that only hands on the job's arguments is not to blame if they are refused.
        if is_ours and "usual(" not in code:
            return f"driftbisect's {Path(file).name} does not fit this stack ({result.message})"
        return ""


def _needs_a_gpu(result: Result) -> str:
    """Return the cause, if the job has failed for lack of a GPU."""
    missing = re.search(r"No module named '(\w+)", result.message)
    if missing and gpu_only.by_name(missing[1].replace("_", "-")):
        return f"it imports {missing[1]} itself, which needs a GPU"
    if result.cause == "machine" and re.search("CUDA|NVIDIA", result.message):
        return f"it needs a GPU in {result.raised_in or 'its code'}, which has no equal on a CPU"
    return ""
