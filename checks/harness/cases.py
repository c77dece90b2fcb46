"""A case is a check with its parameters."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from .trace import Trace


class Skip(Exception):
    """The case cannot say anything on this stack, for the reason given."""


class Unfit(Skip):
    """The reason lies with this machine, so the skip is not stored."""


@dataclasses.dataclass(frozen=True)
class Case:
    """Subclass as a frozen dataclass: fields without a default are axes, the rest are options.

    Fields called `dtype` and `ranks` also set the error floor and the number of processes.
    """

    @property
    def needs(self) -> tuple[str, ...]:
        """The packages that the stack must hold, besides numpy."""
        return ("torch",)

    @property
    def kernels(self) -> bool:
        """Whether the subject compiles CUDA kernels, and so needs a GPU and nvcc."""
        return False

    def reference(self, device: str) -> Trace:
        """The right answer, from plain PyTorch at the highest precision."""
        raise NotImplementedError

    def control(self, device: str) -> Trace:
        """Plain PyTorch at the precision that the library promises. Its error sets the limit."""
        return self.reference(device)

    def subject(self, rank: int, device: str) -> Trace:
        """The library under test. Runs once on each rank, with the process group ready."""
        raise NotImplementedError


def case_id(check: Path, case: Case) -> str:
    """Options at their default are left out, so adding an option renames no case."""
    labels = [
        _label(field.name, getattr(case, field.name))
        for field in dataclasses.fields(case)
        if getattr(case, field.name) != field.default
    ]
    return f"{check.stem}[{','.join(labels)}]"


def _label(name: str, value: object) -> str:
    if isinstance(value, bool):
        return name if value else f"no_{name}"
    return value if isinstance(value, str) else f"{name}{value}"


def rank_count(case: Case) -> int:
    return getattr(case, "ranks", 1)


C = TypeVar("C", bound=Case)


def grid(check: type[C], **axes: Iterable[Any]) -> list[C]:
    """One case for every combination of the axes' values."""
    return [check(**dict(zip(axes, values))) for values in itertools.product(*axes.values())]
