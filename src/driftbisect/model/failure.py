"""Says whether two failures are the same. Every way to excuse a failure asks this one question."""

from typing import Protocol

# The same failure's error may be this many times larger or smaller.
ERROR_RATIO = 1.25


class Failure(Protocol):
    """A failing result, or a description of one, such as an entry of `known_failures`."""

    @property
    def signature(self) -> str: ...

    @property
    def error(self) -> float | None: ...


def same_failure(known: Failure, seen: Failure) -> bool:
    """Return whether `seen` has the signature of `known` and, if that gives one, about its size."""
    if seen.signature != known.signature:
        return False
    if known.error is None:
        return True
    lowest, highest = known.error / ERROR_RATIO, known.error * ERROR_RATIO
    return seen.error is not None and lowest <= seen.error <= highest
