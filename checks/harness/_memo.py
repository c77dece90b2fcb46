"""Lets the cases of one probe share a plain run, or a baseline."""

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
    """For a function whose result depends only on the repr of its arguments."""

    @functools.wraps(compute)
    def recall(*arguments: Any) -> T:
        key = hashlib.sha256(repr((compute, arguments)).encode()).hexdigest()
        file = Path(tempfile.gettempdir(), key)  # the folder is the probe's own
        with file.with_suffix(".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not file.exists():
                file.with_suffix(".partial").write_bytes(pickle.dumps(compute(*arguments)))
                file.with_suffix(".partial").replace(file)
        result: T = pickle.loads(file.read_bytes())
        return result

    return recall
