"""Defines a case, which is a check with all its parameters chosen, and builds lists of cases."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from .trace import Trace


class Skip(Exception):
    """Raised when the case can give no verdict on this stack. The message says why."""


class Unfit(Skip):
    """Raised when this machine lacks something that the case needs. The result is not stored."""


class BrokenCheck(Exception):
    """Raised when a check's file or a library's folder cannot be used on any stack."""


@dataclasses.dataclass(frozen=True)
class Reads:
    """The user's settings that a case depends on, besides the seed and the model, which all do.

    A stored result is reused only while these are unchanged.
    """

    # Keys of settings.DS_CONFIGS and of settings.ACCELERATE_CONFIGS.
    ds_configs: tuple[str, ...] = ()
    accelerate_configs: tuple[str, ...] = ()
    # Whether it reads settings.DATASET, settings.STEPS or settings.AXES.
    training_run: bool = False
    # The labels of any other library's files in settings.CONFIGS.
    configs: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Case:
    """The base of every check. Subclass it as a frozen dataclass whose fields are the parameters.

    A field without a default is always in the case's id. One with a default is there only where it
    differs from it. A field called `dtype` also sets the error floor, and one called `ranks` the
    number of processes.

    A subclass may set `reads` to a `Reads`, or to a property that returns one. Without it, the case
    is taken to read every setting.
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
    def coarsest_dtype(self) -> str:
        """The least precise dtype that the subject is asked to use. It sets the error floor."""
        return getattr(self, "dtype", "fp32")

    @property
    def baselines(self) -> tuple[Case, ...]:
        """For a whole training run, the cases whose loss curves it is compared with.

        A case that has baselines needs no reference and no control.
        """
        return ()

    def plain(self, precision: str, device: str) -> Trace:
        """Compute the result in plain PyTorch. The precision is "fp64" or the case's dtype."""
        raise NotImplementedError("a check needs plain(), or both reference() and control()")

    def reference(self, device: str) -> Trace:
        """Compute the right answer."""
        return self.plain("fp64", device)

    def control(self, device: str) -> Trace:
        """Run plain PyTorch at the precision that the library promises.

        Its distance from the reference sets how far off the subject may be.
        """
        return self.plain(getattr(self, "dtype", "fp32"), device)

    def subject(self, rank: int, device: str) -> Trace:
        """Run the library under test. This is called on each rank, with the process group ready."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class SavedCase(Case):
    """A case that computes from files which an older stack saved. It runs on one rank.

    It has no reference, and passes whenever it runs. Its trace is the evidence: it is compared with
    the trace of another stack that loaded the same files.
    """

    # Whether the results are whole numbers, in which rounding explains no difference at all.
    exact: ClassVar[bool] = False
    # Whether it trains, and so needs a process group.
    trains: ClassVar[bool] = False

    @property
    def quantities(self) -> Mapping[str, Callable[[Any, str], Any]]:
        """For each quantity, a function of what was loaded and the device that computes it.

        The first must work. One of the others that fails on the saving stack is left out on all.
        """
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the files into this empty folder."""
        raise NotImplementedError

    def load(self, folder: Path, device: str) -> Any:
        """Read the files, which may come from another stack. The folder must stay as it is."""
        raise NotImplementedError

    def nudge(self, loaded: Any) -> None:
        """Change what was loaded as little as rounding does.

        The quantities are then computed again, and how far they move sets their limits.
        """


def declared_reads(case: Case) -> Reads | None:
    """Return the settings that the case says it reads, or None if it does not say.

    A declaration is not inherited, because a subclass may read more than its parent does.
    """
    if "reads" not in vars(type(case)):
        return None
    reads = getattr(case, "reads", None)
    return reads if isinstance(reads, Reads) else None


def case_id(check: Path, case: Case) -> str:
    """Return the id, such as `zero[stage2,fp32]`.

    Fields at their default are left out, so adding a field with a default renames no case.
    """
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
    """Return one case for every combination of the given values of the fields."""
    return [check(**dict(zip(axes, values))) for values in itertools.product(*axes.values())]


def pairs(check: type[C], where: Callable[[C], bool], **axes: Any) -> list[C]:
    """Return a few cases of the grid that together hold every pair of values of two fields.

    Only cases for which `where` is true are considered. Adding a field here would choose other
    cases, and so drop existing ids: put a new field into a new call.
    """
    pairs_in = {}
    for case in filter(where, grid(check, **axes)):
        values = [(name, getattr(case, name)) for name in axes]
        pairs_in[case] = set(itertools.combinations(values, 2))
    chosen = []
    uncovered = set().union(*pairs_in.values())
    while uncovered:
        best, covered = max(pairs_in.items(), key=lambda item: len(item[1] & uncovered))
        chosen.append(best)
        uncovered -= covered
    return chosen
