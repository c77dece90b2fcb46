"""Tells the tool what was altered in the job, or why the job cannot be shrunk."""

from __future__ import annotations

import os
from typing import NoReturn

from .. import events
from ..guard import stopping

ON_A_GPU = bool(os.environ["DRIFTBISECT_GPUS"])
_reported: set[tuple[str, ...]] = set()


def altered(kind: str, name: str, before: object, after: object, package: str = "") -> None:
    """The kinds are those of `Alteration` in `model/result.py`."""
    fields = kind, name, _text(before), _text(after), package
    if fields[2] != fields[3] and fields not in _reported:
        _reported.add(fields)
        events.add("altered", *fields)


def _text(value: object) -> str:
    """One release may give 500 where another gives 500.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def gave_way(name: str, before: object, after: object, package: str = "") -> None:
    """Report that something needs a GPU. The `package` behind it then counts as not exercised."""
    altered("gave way", name, before, after, package)


def refuse(cause: str) -> NoReturn:
    """Have the job stopped. The cause follows "the job cannot run in miniature:"."""
    events.add("refused", cause)
    stopping.stop("it went on")
