"""Records the life of one process: its start and end, and when it imports or compiles."""

from __future__ import annotations

import atexit
import os
import threading
import time
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from .. import events, importing, reads
from ..guard import stopping
from ..patching import Function, wrap, wrap_on_import
from . import records

_FILE = f"{records.folder()}/{records.FILE}"
_STACK = events.folders("DRIFTBISECT_STACK")
_COMPILERS = {
    "torch._dynamo.convert_frame": "_compile",
    "torch.utils.cpp_extension": "_jit_compile",
    "triton.compiler.compiler": "compile",
}
# The outermost import or compilation that is under way in the main thread, if any.
_under_way: list[object] = []
# What has to be written before the process ends.
at_the_end: list[Function] = []


def watch() -> None:
    write(look("start"))
    importing.listen(_note_import)
    for module, function in _COMPILERS.items():
        wrap_on_import(module, function, _compile)
    wrap_on_import("torch.cuda.memory", "reset_peak_memory_stats", _look_first)
    # A child may be gone again before the next look at this process.
    wrap_on_import("subprocess", "Popen._execute_child", _look_first)
    os.register_at_fork(before=lambda: write(look()), after_in_child=_note_fork)
    atexit.register(_finish, "end")
    stopping.before_a_stop.append(lambda: _finish("look"))
    wrap(os, "_exit", _exit)  # as the children of multiprocessing do


def look(event: str = "look") -> records.Record:
    memory = {**records.host_memory(), **records.gpu_memory()}
    return {**records.new(event), **memory, "cpu": time.process_time()}


def write(*found: records.Record) -> None:
    records.append(_FILE, *found)


def is_at_work() -> bool:
    return not _under_way


def resume_work() -> None:
    """Say that the job's own work goes on, even if that is inside an import."""
    if _under_way:
        _under_way.clear()
        write(look("work"))


def _begin(event: str, token: object) -> None:
    if not _under_way and threading.current_thread() is threading.main_thread():
        _under_way.append(token)
        write(look(event))


def _end(token: object) -> None:
    if _under_way and _under_way[0] is token:
        resume_work()


def _note_import(spec: ModuleSpec, file: str, begins: bool) -> None:
    if not begins:
        _end(spec)
    # A module of the user's own may do all its work while it is imported.
    elif not _under_way and (file.startswith(_STACK) or reads.is_standard(file)):
        _begin("imports", spec)


def _compile(usual: Function, *arguments: Any, **options: Any) -> Any:
    token = object()
    _begin("compilation", token)
    try:
        return usual(*arguments, **options)
    finally:
        _end(token)


def _look_first(usual: Function, *arguments: Any, **options: Any) -> Any:
    write(look())
    return usual(*arguments, **options)


def _note_fork() -> None:
    _under_way.clear()
    write(look("fork"))
    Path(records.folder(), f"fork-{os.getpid()}").touch()


def _finish(event: str) -> None:
    for finish in at_the_end:
        finish()
    write(look(event))


def _exit(usual: Function, code: int) -> None:
    _finish("end")
    usual(code)
