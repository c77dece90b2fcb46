"""Marks the results that the matrix file expects to fail."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from pydantic import Field

from driftbisect.model import case_id
from driftbisect.model.parsing import Device, Expression, RequirementText
from driftbisect.model.report import Expectation, Result
from driftbisect.model.stack import Stack, name_of
from driftbisect.util.validation import Table


class KnownFailure(Table):
    cases: Expression
    versions: list[RequirementText] = Field(min_length=1)
    signature: str = Field(min_length=1)
    link: str
    device: Device | None = None


def mark(
    results: Sequence[Result], known: Sequence[KnownFailure], stack: Stack, device: str
) -> None:
    """Where two entries cover a case, the one with its signature wins."""
    for entry in known:
        if entry.device in (None, device) and all(_met(r, stack) for r in entry.versions):
            covered = set(case_id.select(entry.cases, [result.case for result in results]))
            for result in results:
                if result.case in covered and not result.known:
                    result.expected = Expectation(signature=entry.signature, link=entry.link)


def _met(requirement: str, stack: Stack) -> bool:
    version = stack.version(name_of(requirement))
    return version is not None and Requirement(requirement).specifier.contains(version, True)
