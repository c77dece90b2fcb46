"""A variant is one thing to test: a stack, and how it is installed."""

from dataclasses import dataclass

from driftbisect.model.stack import Stack


@dataclass(frozen=True)
class Variant:
    stack: Stack
    # The packages that differ between neighbouring variants. They are installed in a small
    # environment on top of a large one that the variants share. This changes no result.
    overlay: frozenset[str] = frozenset()
