"""Sends what Python would write over one of the user's files elsewhere, or else stops the job."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Callable
from typing import Any

from .. import auditing, reads
from ..patching import Function, Opener, after_import, redirect_open, wrap
from . import users_files
from .stopping import folder, stop

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# While the guard itself handles files in a thread, it stands aside there.
_thread = threading.local()


def watch() -> None:
    redirect_open(_for_open)
    usual, os.open = os.open, Opener(os, _for_os_open)
    os.supports_dir_fd.update([os.open] if usual in os.supports_dir_fd else [])
    auditing.listen(_CHANGES, _on_event)
    # These open their files in compiled code.
    after_import("torch.serialization", _watch_torch)
    after_import("safetensors", _watch_safetensors)


def _redirected(file: Any, flags: int, is_a_save: bool = False) -> Any:
    """Return the file to open in place of this one."""
    if not isinstance(file, (str, bytes, os.PathLike)) or getattr(_thread, "is_busy", False):
        return file
    if not (flags & _WRITES or os.access(f"{folder()}/redirects", os.F_OK)):
        return file
    _thread.is_busy = True
    try:
        path = users_files.resolved(os.fsdecode(file), follows_links=True)
        stand_in = users_files.stand_in(path)
        if stand_in.exists():
            return os.fspath(stand_in)
        if not flags & _WRITES or flags & os.O_EXCL or os.path.isdir(path):  # noqa: PTH112
            return file
        if not users_files.is_the_users(path):
            if is_a_save:
                users_files.mark("new", path)
                users_files.mark("save", path)
            return file
        (folder() / "redirects").touch()
        reads.record("write" if flags & os.O_TRUNC else "append", path)
        if not flags & os.O_TRUNC:
            shutil.copyfile(path, stand_in)
        return os.fspath(stand_in)
    finally:
        _thread.is_busy = False


def _for_open(file: Any, mode: Any = "r", *_: Any, **__: Any) -> Any:
    flags = {"w": os.O_TRUNC, "x": os.O_WRONLY | os.O_EXCL, "a": os.O_WRONLY, "+": os.O_RDWR}
    return _redirected(file, sum(flags.get(letter, 0) for letter in set(str(mode))))


def _for_os_open(file: Any, flags: int = 0, *_: Any, **__: Any) -> Any:
    return _redirected(file, flags)


def _with_file_at(position: int, flags: int) -> Function:
    def call(usual: Function, *arguments: Any, **options: Any) -> Any:
        given = list(arguments)
        for key in {"f", "filename"} & options.keys():
            options[key] = _redirected(options[key], flags, is_a_save=True)
        if position < len(given):
            given[position] = _redirected(given[position], flags, is_a_save=True)
        return usual(*given, **options)

    return call


def _watch_torch(serialization: Any) -> None:
    wrap(serialization, "_open_zipfile_writer", _with_file_at(0, os.O_TRUNC))
    wrap(serialization, "load", _with_file_at(0, os.O_RDONLY))
    after_import("torch.jit._script", _watch_torchscript)


def _watch_torchscript(script: Any) -> None:
    for scripted in (script.RecursiveScriptModule, script.ScriptFunction):
        wrap(scripted, "save", _with_file_at(1, os.O_TRUNC))


def _watch_safetensors(safetensors: Any) -> None:
    wrap(safetensors, "serialize_file", _with_file_at(1, os.O_TRUNC))
    wrap(safetensors, "safe_open", _with_file_at(0, os.O_RDONLY))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if getattr(_thread, "is_busy", False):
        return
    _thread.is_busy = True
    try:
        _CHANGES[event](*arguments)
    except (OSError, TypeError, ValueError):
        return  # the call itself fails on such a path
    finally:
        _thread.is_busy = False


def _changes(file: Any, inside: int | None, verb: str, follows_links: bool = False) -> None:
    """Stop the job if the file is the user's. `inside` is the descriptor of its folder, if any."""
    if isinstance(file, int):
        return  # it was judged when it was opened
    start = f"/proc/self/fd/{inside}" if inside is not None and inside >= 0 else ""
    path = users_files.resolved(os.path.join(start, os.fsdecode(file)), follows_links)  # noqa: PTH118
    if users_files.is_the_users(path):
        if verb != "create":
            stop(f"it would {verb} {path}")
    elif verb != "remove" and not os.path.lexists(path):
        users_files.mark("new", path)


def _on_open(file: Any, mode: Any, flags: int) -> None:
    # tempfile opens a folder for writing, to get a file without a name.
    if flags & (_WRITES | os.O_CREAT) and not os.path.isdir(file):  # noqa: PTH112
        verb = "write over" if flags & _WRITES and not flags & os.O_EXCL else "create"
        _changes(file, None, verb, follows_links=True)


def _on_rename(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _changes(source, source_folder, "move")
    _changes(target, target_folder, "replace")


_CHANGES: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.mkdir": lambda path, mode, inside: _changes(path, inside, "create"),
    "os.remove": lambda path, inside: _changes(path, inside, "remove"),
    "os.rename": _on_rename,
    "os.symlink": lambda source, link, inside: _changes(link, inside, "create"),
    "os.truncate": lambda path, size: _changes(path, None, "cut", follows_links=True),
}
