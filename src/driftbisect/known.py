"""Marks the results that the matrix file expects to fail."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from . import keywords
from .config import KnownFailure
from .model import Expectation, Result
from .stacks import Stack, name_of


def mark(
    results: Sequence[Result], known: Sequence[KnownFailure], stack: Stack, device: str
) -> None:
    """Where two entries cover a case, the one with its signature wins."""
    for entry in known:
        if entry.device in (None, device) and all(_met(r, stack) for r in entry.versions):
            covered = set(keywords.select(entry.cases, [result.case for result in results]))
            for result in results:
                if result.case in covered and not result.known:
                    result.expected = Expectation(signature=entry.signature, link=entry.link)


def _met(requirement: str, stack: Stack) -> bool:
    version = stack.version(name_of(requirement))
    return version is not None and Requirement(requirement).specifier.contains(version, True)
