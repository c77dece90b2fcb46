"""Turns an exception or a dead process into a verdict.

An error is a crash unless it is known to mean that the case does not apply. Whether the machine
caused it is decided by the outer tool, from the verdict's `facts`:

- "tracebacks": the text of each exception that the case's processes raised.
- "exit_code": for a process that died, its code as a shell gives it.
"""

from __future__ import annotations

import os
import re
import signal
import traceback
from dataclasses import replace

from ..cases import Skip, Unfit
from . import frames
from .verdict import Verdict

# What comes of using CUDA in a run on the CPU, where every GPU is hidden and a stream is None.
_NO_GPU = re.compile(
    r"No CUDA GPUs|no NVIDIA driver|no CUDA-capable device|driver .* insufficient"
    r"|can only be used on CUDA|'NoneType' object has no attribute '(synchronize|wait_stream)'"
)
# What torch says when it has no implementation for a dtype or a collective on this device.
_NO_SUCH_KERNEL = re.compile(
    r"not implemented for '(Half|BFloat16)'|Invalid scalar type$"
    r"|ProcessGroupGloo(::\w+:)? (does not support|unsupported)|no support for \w+ in Gloo"
    r"|Cannot use ReduceOp\.\w+ with Gloo"
)
# A compiler's output can make a traceback very long. Then its middle is left out.
TRACEBACK_CHARACTERS = 100_000


def from_exception(error: BaseException) -> Verdict:
    """Return the verdict on a case whose process raised this exception."""
    if isinstance(error, Unfit):
        return Verdict("skip", message=str(error), cause="machine")
    if isinstance(error, Skip):
        verdict = Verdict("skip", message=str(error))
        # A skip that was raised for an exception must not hide a failure of the machine.
        original = error.__cause__ or error.__context__
        if original and not _needs_a_gpu(original):
            verdict.facts = _facts(original)
        return verdict
    if _needs_a_gpu(error):
        return Verdict("skip", message="needs a GPU")

    kind = type(error).__name__
    message = f"{kind}: {error}".strip().splitlines()[0][:300]
    if isinstance(error, RuntimeError) and _NO_SUCH_KERNEL.search(message):
        return Verdict("skip", message=f"torch lacks this on the device: {message}")
    if frames.is_missing_api(error):
        return Verdict("skip", message=f"the check does not fit this stack's API: {message}")
    function = frames.innermost_library_function(error)
    if function is None:
        message += " (no installed library is in the traceback)"
    return Verdict("crash", f"{kind} in {function or 'the check'}", message, facts=_facts(error))


def from_import(library: str, error: BaseException) -> Verdict:
    """Return the verdict on the cases that need a library whose import raised this exception."""
    if _needs_a_gpu(error):
        return Verdict("skip", message="needs a GPU")
    kind = type(error).__name__
    message = f"cannot import {library}: {kind}: {' '.join(str(error).split())[:300]}"
    return Verdict("crash", f"{kind} on import", message, cause="import", facts=_facts(error))


def from_exit(code: int) -> Verdict:
    """Return the verdict on a case whose process died. A negative code is a signal."""
    if code < 0:
        how = signal.Signals(-code).name
        code = 128 - code
    else:
        how = f"exit {code}"
    return Verdict("crash", how, f"the process ended with {how}", facts={"exit_code": code})


def root_failure(deaths: list[Verdict], raised: list[Verdict]) -> Verdict | None:
    """Choose among the failures of a case's ranks, which are given in the order of the ranks."""
    # A lost node or a dead rank makes the others raise.
    lost = [
        failure for failure in raised if (failure.outcome, failure.cause) == ("crash", "machine")
    ]
    if lost or deaths:
        return (lost or deaths)[0]
    if not raised:
        return None
    # One rank's skip does not excuse another's crash, and any rank may have met a broken GPU.
    crashes = [failure for failure in raised if failure.outcome != "skip"]
    tracebacks = [text for failure in raised for text in failure.facts.get("tracebacks", [])]
    return replace((crashes or raised)[0], facts={"tracebacks": tracebacks})


def of_plain_run(failure: Verdict) -> Verdict:
    """Return the verdict on a case whose reference or control failed in this way."""
    return _in_another_run("the plain run", failure)


def of_baseline(failure: Verdict) -> Verdict:
    """Return the verdict on a case whose baseline failed in this way."""
    return _in_another_run("the baseline", failure)


def _in_another_run(run: str, failure: Verdict) -> Verdict:
    """The case fails too, since that run uses the same stack. The verdict says which run it was."""
    if failure.outcome == "skip" or failure.cause == "import":
        return failure
    signature = f"{failure.signature}, in {run}"
    return replace(failure, signature=signature, message=f"{run} failed: {failure.message}")


def _needs_a_gpu(error: BaseException) -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        return False
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    asked_about_memory = stack and stack[-1].f_globals.get("__name__") == "torch.cuda.memory"
    return bool(asked_about_memory or _NO_GPU.search(str(error)))


def _facts(error: BaseException) -> dict[str, list[str]]:
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if len(text) > TRACEBACK_CHARACTERS:
        half = TRACEBACK_CHARACTERS // 2
        text = text[:half] + text[-half:]
    return {"tracebacks": [text]}
