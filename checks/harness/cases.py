"""A case is a check with its parameters."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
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

    @property
    def baselines(self) -> tuple[Case, ...]:
        """For a whole training run: others, whose loss curves take the place of the plain runs."""
        return ()

    def plain(self, precision: str, device: str) -> Trace:
        """What plain PyTorch computes in "fp64" or in the case's dtype."""
        raise NotImplementedError("a check needs plain(), or both reference() and control()")

    def reference(self, device: str) -> Trace:
        """The right answer."""
        return self.plain("fp64", device)

    def control(self, device: str) -> Trace:
        """Plain PyTorch at the precision that the library promises. Its error sets the limit."""
        return self.plain(getattr(self, "dtype", "fp32"), device)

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


def grid(check: type[C], **axes: Any) -> list[C]:
    """One case for every combination of the axes' values."""
    return [check(**dict(zip(axes, values))) for values in itertools.product(*axes.values())]


def pairs(check: type[C], where: Callable[[C], bool], **axes: Any) -> list[C]:
    """Few cases, in which every two values that can meet do so at least once.

    Changing the axes changes the choice of cases, so a new axis goes into a new call.
    """
    meetings = {
        case: set(itertools.combinations([(axis, getattr(case, axis)) for axis in axes], 2))
        for case in filter(where, grid(check, **axes))
    }
    chosen, unmet = [], set().union(*meetings.values())
    while unmet:
        case, met = max(meetings.items(), key=lambda item: len(item[1] & unmet))
        chosen.append(case)
        unmet -= met
    return chosen
