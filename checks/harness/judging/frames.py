"""Reads a traceback to tell our code from a library's, and a missing API from a crash.

"Our code" is the harness and the checks, the user's included. It is known by the folders where it
lies, which are inside site-packages when driftbisect is installed from a wheel.
"""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

_BUNDLED_CHECKS = Path(__file__).parents[2]
_STANDARD_LIBRARY = Path(os.__file__).parent
_INSTALLED = re.compile(r"(?:.*/)?(?:site|dist)-packages/([^/.]+)")
_NO_ATTRIBUTE = re.compile(r"(module |type object )?'?([\w.]+)'? (?:object )?has no attribute")
_WRONG_CALL = re.compile(
    r"(\w+)[\w.<>]*\(\) (?:got an unexpected keyword|got multiple values|missing \d+ required"
    r"|takes .* (?:argument|given))"
)


def innermost_library_function(error: BaseException) -> str | None:
    """Return the last function of an installed package in the traceback, as `package:function`.

    Files and line numbers change too often between releases to identify a crash.
    """
    for frame in reversed(_frames(error)):
        file = frame.f_code.co_filename
        installed = _INSTALLED.match(file)
        if installed and not _is_ours(file):
            return f"{installed[1]}:{frame.f_code.co_name}"
    return None


def is_missing_api(error: BaseException) -> bool:
    """Return whether our code asked for a module, name or argument that the release lacks."""
    # The frames that were entered after our code last had control.
    below: list[FrameType] = []
    for frame in reversed(_frames(error)):
        if _is_ours(frame.f_code.co_filename):
            break
        below.append(frame)

    if isinstance(error, ImportError):
        return all("importlib" in frame.f_code.co_filename for frame in below)
    if isinstance(error, AttributeError):
        only_lookups = all(frame.f_code.co_name == "__getattr__" for frame in below)
        return only_lookups and _names_a_librarys_object(str(error))
    if isinstance(error, TypeError) and (call := _WRONG_CALL.match(str(error))):
        return all(map(_only_forwards, below)) and not _is_defined_by_us(call[1])
    return False


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_ours(file: str) -> bool:
    for folder in _check_folders():
        if Path(file).is_relative_to(folder):
            # A user's folder of checks may also hold environments.
            return not _INSTALLED.match(str(Path(file).relative_to(folder)))
    return False


@cache
def _check_folders() -> list[Path]:
    """Return the folders of the loaded checks, the deepest first."""
    folders = {_BUNDLED_CHECKS}
    for name in list(sys.modules):
        file = Path(_file_of(name))
        if name == f"check_{file.stem}":  # as the catalogue names the module of a check file
            folders.add(file.parent)
    return sorted(folders, reverse=True)


def _file_of(module: str) -> str:
    # Not getattr(), which would make a lazy module import something.
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")


def _is_a_librarys(module: str) -> bool:
    file = _file_of(module) or _file_of(module.partition(".")[0])
    if not file or _is_ours(file):
        return False
    return bool(_INSTALLED.match(file)) or not Path(file).is_relative_to(_STANDARD_LIBRARY)


def _names_a_librarys_object(message: str) -> bool:
    """Return whether an AttributeError is about a library's module or class, and not, say, None."""
    found = _NO_ATTRIBUTE.match(message)
    if not found:
        return False
    if found[1] == "module ":
        return _is_a_librarys(found[2])
    name = found[2].rpartition(".")[2]
    return any(kind.__name__ == name and _is_a_librarys(kind.__module__) for kind in _all_classes())


def _all_classes() -> Iterator[type]:
    seen = set()
    waiting: list[type] = [object]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        for kind in subclasses:
            if id(kind) not in seen:
                seen.add(id(kind))
                waiting.append(kind)
                yield kind


def _only_forwards(frame: FrameType) -> bool:
    """Return whether the function is a wrapper such as a decorator's: `f(*args, **kwargs)`."""
    arguments = inspect.getargs(frame.f_code)
    return bool(arguments.varargs and arguments.varkw) and len(arguments.args) <= 1


def _is_defined_by_us(name: str) -> bool:
    """Return whether one of our modules defines a function or a class with this name."""
    for module in list(sys.modules):
        file = _file_of(module)
        if file and _is_ours(file):
            defined = vars(sys.modules[module]).get(name)
            if callable(defined) and getattr(defined, "__module__", None) == module:
                return True
    return False
