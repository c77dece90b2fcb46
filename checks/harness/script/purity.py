"""Stops an expression that depends on the files of a run, or would change the machine."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Python's audit events. The first argument of those that read is a path.
_READS = ("open", "os.listdir", "os.scandir", "pathlib.Path.glob", "pathlib.Path.rglob")
_EFFECTS = ("open", "os.", "pathlib.", "glob.", "shutil.", "socket.", "subprocess.", "tempfile.")
_is_watching = False


class Impure(BaseException):
    """No `except Exception` in the code that is stopped may take this for an answer."""


@contextlib.contextmanager
def required() -> Iterator[None]:
    """Raise Impure before anything is done but reading by an absolute path, as of a config file.

    A case names its own files relative to its working folder, and they exist only once it runs.
    """
    global _is_watching
    _is_watching = True
    try:
        yield
    finally:
        _is_watching = False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _is_watching and event.startswith(_EFFECTS):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event not in _READS or not Path(str(arguments[0])).is_absolute():
            raise Impure(event)


sys.addaudithook(_audit)
