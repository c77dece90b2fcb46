"""Records the files that a job's Python code reads, looks for, lists and writes."""

# ruff: noqa: PTH109, PTH118, PTH120
from __future__ import annotations

import os
import sys

from . import auditing, events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# With this many bytes of events, a run is reading a data set, and recording would slow it down.
MOST_BYTES = 4_000_000

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_OURS = os.path.dirname(__file__) + "/"
_IGNORED = (
    "/proc/",
    "/sys/",
    "/dev/null/",
    "/dev/urandom/",
    *events.folders("DRIFTBISECT_IGNORED"),
)
_STACK = events.folders("DRIFTBISECT_STACK")
_stat = os.stat
_recorded: set[tuple[str, str]] = set()
_is_recording = True


def stamp(path: str) -> str:
    """Return the time and size of the file, or an empty text if there is none."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_mtime_ns} {status.st_size}"


def absolute(path: Any) -> str:
    """Return the full path. It keeps any "..", whose meaning depends on symbolic links."""
    text = os.fsdecode(path)
    try:
        return text if text.startswith("/") else os.path.join(os.getcwd(), text)
    except OSError:
        return text  # the current folder has been removed


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "-packages/" not in path


def _is_pythons(file: str) -> bool:
    return file.startswith("<frozen") or is_standard(file)


def record(kind: str, path: Any) -> None:
    """Record the first use of this kind that the process makes of the path."""
    global _is_recording
    # A descriptor was recorded when it was opened.
    if not _is_recording or not isinstance(path, (str, bytes, os.PathLike)):
        return
    path = absolute(path)
    plain = os.path.normpath(path) + "/" if "/.." in path else path + "/"
    if (kind, path) in _recorded or plain.startswith(_IGNORED) or is_standard(plain):
        return
    _recorded.add((kind, path))
    by_a_library = "yes" if is_called_by_a_library() else ""
    _is_recording = events.add(kind, path, stamp(path), by_a_library) <= MOST_BYTES


def is_called_by_a_library(beyond: str = "\0") -> bool:
    """Return whether the nearest running code is the stack's, and not the user's own.

    Python's own code is passed over, and so is ours and any whose path holds `beyond`.
    """
    frame = sys._getframe()
    while frame.f_back:
        file = frame.f_code.co_filename
        if not (file.startswith(_OURS) or _is_pythons(file) or beyond in file):
            break
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_STACK)


def _on_open(path: Any, mode: str | None, flags: int) -> None:
    if flags & (os.O_TRUNC | os.O_EXCL):
        record("write", path)
    elif flags & os.O_WRONLY:
        record("append", path)
    else:
        record("read", path)
        if flags & os.O_RDWR:
            record("append", path)


def _on_list(path: Any) -> None:
    # The import system lists each folder on sys.path.
    if "importlib" not in sys._getframe(3).f_globals.get("__name__", ""):
        record("list", "." if path is None else path)


def _on_move(source: Any, target: Any, *_: object) -> None:
    record("read", source)
    record("write", target)


def _on_remove(path: Any, folder_descriptor: int) -> None:
    if folder_descriptor < 0:
        record("look", path)
        record("write", path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "cpython.run_file": lambda path: record("read", path),
    "open": _on_open,
    "os.link": _on_move,
    "os.listdir": _on_list,
    "os.mkdir": lambda path, *_: record("mkdir", path),
    "os.remove": _on_remove,
    "os.rename": _on_move,
    "os.scandir": _on_list,
    "sqlite3.connect": lambda path: record("read", path),
}


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    try:
        _HANDLERS[event](*arguments)
    except Exception:
        # As when Python is shutting down. An error here would become one of the user's program.
        return


def _is_the_guards_look() -> bool:
    """The guard looks at each file that a traced job writes. That is no use by the job."""
    frame = sys._getframe(2)
    while frame.f_back and _is_pythons(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(f"{_OURS}guard/")


class _Looking:
    """Stands in for a function such as os.stat, for which Python has no audit event.

    It is an object, because a plain function would become a method where a class stores it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self.__name__ = self.__qualname__ = function.__name__
        self.__module__ = "os"

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None and not _is_the_guards_look():
            record("look", path)
        return self.__wrapped__(path, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


def watch() -> None:
    for name in ("stat", "lstat", "access"):
        function = getattr(os, name)
        setattr(os, name, _Looking(function))
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if function in supported:
                supported.add(getattr(os, name))
    auditing.listen(_HANDLERS, _on_event)
