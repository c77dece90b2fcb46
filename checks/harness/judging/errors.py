"""Turns an exception or a dead process into a verdict, and decides whose fault it can be."""

from __future__ import annotations

import errno
import os
import re
import signal
import traceback

from ..cases import Skip, Unfit
from .verdict import Cause, Verdict

_OUT_OF_MEMORY = re.compile(r"out of memory|(can't|cannot) allocate memory|_ALLOC_FAILED", re.I)
_GPU_UNUSABLE = re.compile(
    r"busy or unavailable|no kernel image|no NVIDIA driver|driver .* (too old|insufficient)"
    r"|uncorrectable ECC|No CUDA GPUs"
)
_TOOLCHAIN = re.compile(
    r"CUDA_HOME (does not exist|environment variable is not set)|No such file.*/nvcc"
    r"|does not match the version torch was compiled with|Unsupported gpu architecture"
    r"|unsupported GNU version|Python\.h: No such file|Killed signal terminated program"
    r"|Command '\['which', '\S*\+\+'\]'|\+\+: not found"
)
_NO_SUCH_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'|Invalid scalar type$")
_MACHINE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE}
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")


def from_exception(error: BaseException) -> Verdict:
    if isinstance(error, Skip):
        cause: Cause = "machine" if isinstance(error, Unfit) else None
        return Verdict("skip", message=str(error), cause=cause)
    kind = type(error).__name__
    message = f"{kind}: {error}".strip().splitlines()[0][:300]
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return Verdict("crash", "out of memory", message, cause="memory")
    if _GPU_UNUSABLE.search(str(error)) and os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return Verdict("skip", message="needs a GPU")
    if getattr(error, "errno", None) in _MACHINE_ERRNOS or _GPU_UNUSABLE.search(str(error)):
        return Verdict("crash", kind, message, cause="machine")
    if problem := _TOOLCHAIN.search(str(error)):
        message = f"{problem[0]}. DeepSpeed needs a C++ compiler, and the nvcc of torch's CUDA."
        return Verdict("crash", kind, message, cause="machine")
    if _NO_SUCH_KERNEL.search(message):
        return Verdict("skip", message=f"torch lacks this on the device: {message}")
    function = _innermost_library_function(error)
    if function is None and isinstance(error, (AttributeError, ImportError, TypeError)):
        return Verdict("skip", message=f"the check does not fit this stack's API: {message}")
    return Verdict("crash", f"{kind} in {function or 'the check'}", message)


def from_import(library: str, error: BaseException) -> Verdict:
    verdict = from_exception(error)
    if verdict.cause or isinstance(error, Skip):
        return verdict
    kind = type(error).__name__
    message = f"cannot import {library}: {kind}: {' '.join(str(error).split())[:300]}"
    return Verdict("crash", f"{kind} on import", message, cause="import")


def from_exit(code: int) -> Verdict:
    if code == -signal.SIGKILL:
        message = "killed, as the kernel does when memory runs out"
        return Verdict("crash", "out of memory", message, cause="memory")
    how = signal.Signals(-code).name if code < 0 else f"exit {code}"
    return Verdict("crash", how, f"the process ended with {how}")


def root_failure(deaths: list[Verdict], raised: list[Verdict]) -> Verdict | None:
    """Choose among the failures of a case's ranks, which are given in the order of the ranks.

    A dead process comes before an exception, which it may have caused in another rank.
    """
    return next(iter(deaths + raised), None)


def of_plain_run(failure: Verdict) -> Verdict:
    """Return the verdict on a case whose plain run failed in this way."""
    if failure.cause or failure.outcome == "skip":
        return failure
    return Verdict("skip", message=f"plain PyTorch cannot run this: {failure.message}")


def of_baseline(failure: Verdict) -> Verdict:
    """Return the verdict on a case whose baseline failed in this way."""
    if failure.cause:
        return failure
    return Verdict("skip", message=f"the baseline cannot run: {failure.message}")


def _innermost_library_function(error: BaseException) -> str | None:
    """As `package:function`. Files and line numbers move too often to identify a crash."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        installed = _INSTALLED.match(frame.filename)
        if installed:
            return f"{installed[1]}:{frame.name}"
    return None
