"""Imports the stack once, so that each case pays for a fork and not for the imports."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import traceback
from collections.abc import Iterable

from . import adapters, failures
from .cases import Skip
from .verdict import Verdict

# In the order of import, which does not depend on the cases selected. The first module of each
# library must import; the others are those that it would import late, in every fork.
MODULES = {
    "numpy": ["numpy"],
    "torch": ["torch", "torch._dynamo", "torch.utils.cpp_extension"],
    "deepspeed": ["deepspeed", "deepspeed.runtime.zero.muon.muon_optimizer"],
    "accelerate": ["accelerate"],
    "transformers": ["transformers.modeling_utils", "transformers.models.llama.modeling_llama"],
}
# Importing the others can start CUDA, and a process that has started it cannot fork.
SAFE_BEFORE_CUDA = ("numpy", "torch")

_broken: dict[str, tuple[Verdict, str]] = {}
_tried: set[str] = set()


def preload(device: str) -> None:
    os.environ.update(
        DS_ACCELERATOR=device,
        OMP_NUM_THREADS="1",
        MKL_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
    )
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    _load(MODULES if device == "cpu" else SAFE_BEFORE_CUDA, device)
    gc.freeze()  # or each fork's collector touches, and so copies, every imported object


def require(needs: Iterable[str], device: str) -> Verdict | None:
    """Finish the imports in a forked process. Returns the verdict if a needed library fails."""
    needed = [name for name in MODULES if name in ("numpy", *needs)]
    _load(needed, device)
    for name in needed:
        if name in _broken:
            verdict, details = _broken[name]
            print(details)
            return verdict
    return None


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
            adapters.import_module(first, device)
        except Exception as error:
            _broken[name] = failures.from_import(name, error), traceback.format_exc()
            continue
        for module in others:
            # A case that uses the module meets the same error, and reports it.
            with contextlib.suppress(Exception):
                importlib.import_module(module)
