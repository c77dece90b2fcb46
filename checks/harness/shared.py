"""Lets the cases of one probe share a plain run."""

from __future__ import annotations

import functools
import hashlib
import os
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
        if not file.exists():
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(compute(*arguments)))
            partial.replace(file)
        result: T = pickle.loads(file.read_bytes())
        return result

    return recall
