"""Keeps the trace files that cases write, and reads them. docs/formats.md describes the format."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from driftbisect.cache.folders import hold
from driftbisect.util import paths
from driftbisect.util.errors import Error, UsageError

FORMAT = 1


@dataclass(frozen=True)
class TraceFolders:
    """Where one probe keeps the files that it will be compared by."""

    # This stack's folder.
    own: Path
    # The folder of the stack that saves the models which this one loads. It may be the same.
    saver: Path


class Quantity(BaseModel):
    """Something that a case computed on one rank, such as the weights or the loss."""

    name: str
    rank: int
    # How far rounding can move the whole quantity, and any one tensor, relative to its size.
    limit: NonNegativeFloat
    tensor_limit: NonNegativeFloat
    steps: NonNegativeInt
    # The name and the number of values of each tensor.
    tensors: list[tuple[str, NonNegativeInt]]


class _Version(BaseModel):
    format: int


class _Header(_Version):
    inputs: str
    quantities: list[Quantity]


@dataclass(frozen=True)
class Trace:
    # A digest of the weights or the saved files that the case started from.
    inputs: str
    # Each quantity with its values: a row for each step, which holds one tensor after another.
    quantities: list[tuple[Quantity, Any]]


def folder(key: str) -> Path:
    """Return the folder for one stack's traces. It is not pruned while this process runs."""
    hold(path := location(key))
    return path


def location(name: str) -> Path:
    """Return the path of a trace, given the name that a result has for it."""
    return paths.cache() / "traces" / name


def read(file: Path) -> Trace:
    """Read a trace. A damaged one is deleted, so that the next run computes it again."""
    import numpy  # takes longer to import than a stored answer takes to give

    try:
        with numpy.load(file, allow_pickle=False) as archive:
            text = archive["header"].tobytes()
            if _Version.model_validate_json(text).format > FORMAT:
                raise UsageError(
                    f"The trace {file} was written by a newer driftbisect. "
                    "Upgrade, or set DRIFTBISECT_CACHE to another folder."
                )
            header, quantities = _Header.model_validate_json(text), []
            for position, quantity in enumerate(header.quantities):
                shape = quantity.steps, sum(size for _, size in quantity.tensors)
                quantities.append((quantity, archive[str(position)].astype(float).reshape(shape)))
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        file.unlink()
        raise Error(
            f"The stored trace {file} is damaged, so nothing was compared with it. It has been "
            "removed: run the same command again."
        ) from None
    return Trace(header.inputs, quantities)
