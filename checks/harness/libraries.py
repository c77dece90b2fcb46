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
from pathlib import Path

from . import adapters, failures
from .cases import Skip
from .stack import torch
from .verdict import Verdict

# In the order of import. The first module of each library must import; the others are those that
# it would import late, in every fork.
MODULES = {
    "numpy": ["numpy"],
    "torch": ["torch", "torch._dynamo", "torch.utils.cpp_extension"],
    "deepspeed": ["deepspeed", "deepspeed.runtime.zero.muon.muon_optimizer"],
    "accelerate": ["accelerate"],
    "transformers": ["transformers.modeling_utils", "transformers.models.llama.modeling_llama"],
    "peft": ["peft"],
    "datasets": ["datasets", "datasets.distributed"],
}
CUDA_ERROR_NOT_INITIALIZED = 3

_broken: dict[str, tuple[Verdict, str]] = {}
_tried: set[str] = set()


def preload(needs: Iterable[str], device: str) -> None:
    os.environ.update(
        OMP_NUM_THREADS="1",
        MKL_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        HF_DATASETS_CACHE=str(Path.cwd() / "datasets"),
        HF_DATASETS_OFFLINE="1",
        HF_HUB_OFFLINE="1",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
    )
    if device == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
    needed = _in_order(needs)
    gc.disable()  # imports make many objects and little garbage
    _load(_before_cuda_starts(needed) if device == "cuda" else needed, device)
    if device == "cuda" and "torch" in sys.modules:
        # Each case sees only its own GPUs, and old torch would remember how many there are here.
        getattr(torch.cuda.device_count, "cache_clear", lambda: None)()
    gc.freeze()  # or each fork's collector touches, and so copies, every imported object
    gc.enable()


def require(needs: Iterable[str], device: str) -> Verdict | None:
    """Finish the imports in a forked process. Returns the verdict if a needed library fails."""
    needed = _in_order(needs)
    _load(needed, device)
    for name in needed:
        if name in _broken:
            verdict, details = _broken[name]
            print(details)
            return verdict
    return None


def _in_order(needs: Iterable[str]) -> list[str]:
    return [name for name in MODULES if name in ("numpy", *needs)]


def _before_cuda_starts(needed: list[str]) -> list[str]:
    """A process that has started CUDA cannot fork, and some imports start it. A child finds out
    which, and leaves their bytecode behind for the ranks."""
    _load([name for name in needed if name in ("numpy", "torch")], "cuda")
    if (child := os.fork()) == 0:
        harmless = 0
        try:
            for name in needed:
                _load([name], "cuda")
                status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
                harmless += status == CUDA_ERROR_NOT_INITIALIZED
        finally:
            os._exit(harmless)
    return needed[: max(0, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))]


def _load(libraries: Iterable[str], device: str) -> None:
    for name in libraries:
        if name in _tried:
            continue
        _tried.add(name)
        if importlib.util.find_spec(name) is None:
            _broken[name] = failures.from_exception(Skip(f"{name} is not in the stack")), ""
            continue
        first, *others = MODULES[name]
        try:
            adapters.import_library(name, first, device)
        except Exception as error:
            _broken[name] = failures.from_import(name, error), traceback.format_exc()
            continue
        for module in others:
            # A case that uses the module meets the same error, and reports it.
            with contextlib.suppress(Exception):
                importlib.import_module(module)
