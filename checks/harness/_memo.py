"""Computes a value once, and shares it between the processes of all cases."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from . import settings

T = TypeVar("T")


def once(compute: Callable[..., T]) -> Callable[..., T]:
    """Cache a function's results for one probe. They must depend only on its arguments' repr."""

    @functools.wraps(compute)
    def cached(*arguments: Any) -> T:
        key = hashlib.sha256(repr((compute, arguments)).encode()).hexdigest()
        file = Path(tempfile.gettempdir(), key)  # each probe has a temporary folder of its own
        with file.with_suffix(".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not file.exists():
                _save(file, compute(*arguments))
        result: T = pickle.loads(file.read_bytes())
        return result

    return cached


def across_probes(compute: Callable[..., T], *arguments: Any, unused: Collection[str]) -> T:
    """Return `compute(*arguments)`, from an earlier probe of the same search if one had it.

    The result is taken to depend on the arguments' repr, and on every package of the stack besides
    the `unused` ones. So probes share it only if their stacks differ in nothing else.
    """
    if not settings.SHARED:
        return compute(*arguments)
    used = sorted(item for item in settings.VARIED.items() if item[0] not in unused)
    key = repr((compute.__module__, compute.__qualname__, arguments, used))
    file = Path(settings.SHARED, hashlib.sha256(key.encode()).hexdigest())
    if not file.exists():
        _save(file, compute(*arguments))
    result: T = pickle.loads(file.read_bytes())
    return result


def _save(file: Path, value: object) -> None:
    draft = file.with_suffix(f".partial-{os.getpid()}")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(file)
