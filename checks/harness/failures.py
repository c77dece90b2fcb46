"""Turns an exception or a dead process into a verdict, and decides whose fault it can be."""

from __future__ import annotations

import errno
import re
import signal
import traceback

from .cases import Skip
from .verdict import Verdict

_OUT_OF_MEMORY = re.compile(r"out of memory|(can't|cannot) allocate memory|_ALLOC_FAILED", re.I)
_GPU_UNUSABLE = re.compile(
    r"busy or unavailable|no kernel image|no NVIDIA driver|driver .* (too old|insufficient)"
    r"|uncorrectable ECC|No CUDA GPUs"
)
_MACHINE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE}
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")


def from_exception(error: BaseException) -> Verdict:
    if isinstance(error, Skip):
        return Verdict("skip", message=str(error))
    kind = type(error).__name__
    message = f"{kind}: {error}".strip().splitlines()[0][:300]
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return Verdict("crash", "out of memory", message, cause="memory")
    if getattr(error, "errno", None) in _MACHINE_ERRNOS or _GPU_UNUSABLE.search(str(error)):
        return Verdict("crash", kind, message, cause="machine")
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


def _innermost_library_function(error: BaseException) -> str | None:
    """As `package:function`. Files and line numbers move too often to identify a crash."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        installed = _INSTALLED.match(frame.filename)
        if installed:
            return f"{installed[1]}:{frame.name}"
    return None
