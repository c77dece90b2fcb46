"""Computes a value once, and shares it between the processes of all cases."""

from __future__ import annotations

import cProfile
import fcntl
import functools
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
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


def across_probes(compute: Callable[..., T]) -> Callable[..., T]:
    """Share a function's results between the probes of a search, whose stacks differ in an overlay.

    A result is shared only if no code of the overlay ran while it was computed.
    """

    @functools.wraps(compute)
    def cached(*arguments: Any) -> T:
        if not settings.SHARED:
            return compute(*arguments)
        try:
            key = pickle.dumps((compute.__module__, compute.__qualname__, arguments))
        except (pickle.PicklingError, AttributeError):  # a lambda has no name to be known by
            return compute(*arguments)
        file = Path(settings.SHARED, hashlib.sha256(key).hexdigest())
        result: T
        if file.exists():
            result = pickle.loads(file.read_bytes())
            return result
        profile = cProfile.Profile(builtins=False, subcalls=False)
        result = profile.runcall(compute, *arguments)
        ran = [getattr(entry.code, "co_filename", "") for entry in profile.getstats()]
        if not any(source.startswith(settings.OVERLAY) for source in ran):
            _save(file, result)
        return result

    return cached


def _save(file: Path, value: object) -> None:
    draft = file.with_suffix(f".partial-{os.getpid()}")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(file)
