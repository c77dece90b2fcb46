"""Imports the stack once, so that each case pays for a fork and not for the imports."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable

from .. import libraries
from ..cases import Skip
from ..judging import errors
from ..judging.verdict import Verdict
from ..libraries.library import Library
from ..stack import torch

CUDA_ERROR_NOT_INITIALIZED = 3

# For each library whose import failed, the verdict on the cases that need it and the traceback.
_broken: dict[str, tuple[Verdict, str]] = {}
_tried: set[str] = set()


def preload(needs: Iterable[str], device: str) -> None:
    """Set the environment variables, and import those packages that a fork can inherit."""
    os.environ.update(
        OMP_NUM_THREADS="1",
        MKL_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
        **libraries.variables(device),
    )
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    needed = [library for library in libraries.needed(needs) if library.preload]
    gc.disable()  # imports make many objects and little garbage
    if device == "cuda":
        needed = _before_cuda_starts(needed)
    for library in needed:
        _load(library, device)
    if device == "cuda" and "torch" in sys.modules:
        # Each case sees only its own GPUs, and old torch would remember how many there are here.
        getattr(torch.cuda.device_count, "cache_clear", lambda: None)()
    gc.freeze()  # or each fork's collector touches, and so copies, every imported object
    gc.enable()


def require(needs: Iterable[str], device: str) -> Verdict | None:
    """Finish the imports in a forked process. Return the verdict if a needed library fails."""
    for library in libraries.needed(needs):
        _load(library, device)
        if library.name in _broken:
            verdict, details = _broken[library.name]
            print(details)
            return verdict
    return None


def _before_cuda_starts(needed: list[Library]) -> list[Library]:
    """Return the libraries that come before the first whose import starts CUDA.

    A process that has started CUDA cannot fork, so a child process tries the imports. If none
    starts CUDA, that child goes on as the harness, and they need not be done twice.
    """
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        for harmless, library in enumerate(needed):
            _load(library, "cuda")
            if _cuda_has_started():
                os.write(writer, bytes([harmless]))
                os._exit(0)
        os.close(writer)
        return needed
    os.close(writer)
    answer = os.read(reader, 1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not answer:
        os._exit(code if code >= 0 else 128 - code)
    return needed[: answer[0]]


def _cuda_has_started() -> bool:
    status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return bool(status != CUDA_ERROR_NOT_INITIALIZED)


def _load(library: Library, device: str) -> None:
    """Import the library unless that has been tried. A failure is kept for the cases to report."""
    if library.name in _tried:
        return
    _tried.add(library.name)
    if not library.modules:
        return
    if not libraries.is_installed(library):
        missing = Skip(f"{library.name} is not in the stack")
        _broken[library.name] = errors.from_exception(missing), ""
        return
    try:
        libraries.import_first_module(library, device)
    except (Exception, SystemExit) as error:
        _broken[library.name] = errors.from_import(library.name, error), traceback.format_exc()
        return
    for module in library.modules[1:]:
        # A case that uses the module meets the same error, and reports it.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    if library.warm_up:
        with contextlib.suppress(Exception):
            library.warm_up()
