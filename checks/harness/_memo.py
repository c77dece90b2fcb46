"""Computes a value once in a probe, and shares it between the processes of all its cases."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def once(compute: Callable[..., T]) -> Callable[..., T]:
    """Cache a function's results in files. They must depend only on the repr of its arguments."""

    @functools.wraps(compute)
    def cached(*arguments: Any) -> T:
        key = hashlib.sha256(repr((compute, arguments)).encode()).hexdigest()
        file = Path(tempfile.gettempdir(), key)  # each probe has a temporary folder of its own
        with file.with_suffix(".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not file.exists():
                file.with_suffix(".partial").write_bytes(pickle.dumps(compute(*arguments)))
                file.with_suffix(".partial").replace(file)
        result: T = pickle.loads(file.read_bytes())
        return result

    return cached
