"""Says whether two failures are the same. Every way to excuse a failure asks this one question.

A failure is known by its signature, such as "weights off" or "KeyError in torch:load". That of a
job goes on after a colon, as in "exit 1, KeyError: 'lr' (in main)". Without the rest, a signature
stands for every failure of its kind.
"""

from typing import Protocol

# The same failure's error may be this many times larger or smaller.
ERROR_RATIO = 1.25


class Run(Protocol):
    @property
    def failed(self) -> bool: ...

    signature: str
    error: float | None


def same_failure(run: Run, signature: str, error: float | None = None) -> bool:
    """Return whether the run has the failure with this signature and, if given, about this size."""
    if not run.failed or signature not in (run.signature, kind(run.signature)):
        return False
    if error is None:
        return True
    return run.error is not None and error / ERROR_RATIO <= run.error <= error * ERROR_RATIO


def kind(signature: str) -> str:
    """Return the signature without a job's message and place."""
    return signature.partition(": ")[0]
