"""What a probe runs on a stack: the checks, or the user's command."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from .environments import Environment
from .hardware import Hardware
from .model import Result


class Work(Protocol):
    hardware: Hardware
    timeout: float
    # The packages that each case needs, by case id.
    needs: Mapping[str, Sequence[str]]

    def fingerprint(self, case: str) -> str:
        """Changes with any code or file that the case's result depends on."""

    def run(self, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        """One result for each case, as soon as it is known."""

    def file(self, case: str) -> str | None:
        """Where the case is defined, if that is in the current folder."""

    def arguments(self, case: str) -> list[str]:
        """The options that make `check` run this case."""


def requirements(work: Work, cases: Sequence[str]) -> list[str]:
    # Many releases import setuptools without declaring it.
    return sorted({"setuptools", *(name for case in cases for name in work.needs[case])})
