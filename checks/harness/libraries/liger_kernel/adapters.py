"""Lets liger-kernel's kernels run in Triton's interpreter."""

from __future__ import annotations

import ctypes
import importlib
import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ...stack import np, torch

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "tanh": lambda x: np.tanh(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def no_amd_module() -> bool:
    """Where it finds no GPU, one release asks `torch.hip`, which does not exist."""
    try:
        importlib.import_module("liger_kernel.transformers.functional")
    except AttributeError as error:
        if "has no attribute 'hip'" not in str(error):
            raise
        vars(importlib.import_module("torch"))["hip"] = SimpleNamespace(is_available=lambda: False)
        return True
    return False


def interpreted_libdevice() -> bool:
    """Supply the functions of CUDA's maths library, for which the interpreter has only stubs."""
    stubs = [
        (module, name)
        for path, module in list(sys.modules.items())
        if path.startswith("liger_kernel.")
        for name in _FUNCTIONS
        if "libdevice" in getattr(vars(module).get(name), "__module__", "")
    ]
    for module, name in stubs:
        setattr(module, name, _on_blocks(_FUNCTIONS[name]))
    return bool(stubs)


def interpreted_floats() -> bool:
    """Give a kernel its float arguments as blocks, as Triton's compiler does."""
    language = importlib.import_module("triton.language")
    interpreter: Any = importlib.import_module("triton.runtime.interpreter")
    usual = interpreter._implicit_cvt
    if not isinstance(usual(0.5), float):
        return False

    def convert(argument: Any) -> Any:
        if not isinstance(argument, float):
            return usual(argument)
        handle = interpreter.TensorHandle(np.array([argument], np.float32), language.float32)
        return language.tensor(handle, language.float32)

    interpreter._implicit_cvt = convert
    return True


def interpreted_memory() -> bool:
    """Load and store in Python, if the interpreter's own code was built for another numpy.

    That code then moves no bytes, and says nothing.
    """
    interpreter: Any = importlib.import_module("triton.runtime.interpreter")
    one = np.ones(1, np.float32)
    address = np.array([one.ctypes.data], np.uint64)
    if interpreter._interpreter.load(address, one > 0, 0 * one, one.dtype) == one:
        return False

    def memory_at(addresses: Any, dtype: Any) -> tuple[Any, Any]:
        """Return an array over the memory that they span, and their places in it."""
        first, size = int(addresses.min()), np.dtype(dtype).itemsize
        span = ctypes.c_char * (int(addresses.max()) - first + size)
        return np.frombuffer(span.from_address(first), dtype), (addresses - first) // size

    def load(addresses: Any, mask: Any, other: Any, dtype: Any) -> Any:
        values, mask = other.astype(dtype), mask.astype(bool)
        if mask.any():
            memory, places = memory_at(addresses[mask], dtype)
            values[mask] = memory[places]
        return values

    def store(addresses: Any, values: Any, mask: Any) -> None:
        if (mask := mask.astype(bool)).any():
            memory, places = memory_at(addresses[mask], values.dtype)
            memory[places] = values[mask]

    # It has no atomic operations, so a kernel that uses one fails, and its case is a skip.
    interpreter._interpreter = SimpleNamespace(load=load, store=store)
    return True


def no_autotuning() -> bool:
    """Take a kernel's first configuration. To time them all, Triton needs a GPU."""
    tuner: Any = importlib.import_module("triton.runtime.autotuner").Autotuner
    tuner._bench = lambda *_, **__: [0.0, 0.0, 0.0]
    return True


def one_processor() -> bool:
    """Some releases ask CUDA how many processors a device has, whatever the device."""
    source = inspect.getsource(importlib.import_module("liger_kernel.ops.rms_norm"))
    if "get_device_properties" not in source or "device.type" in source:
        return False
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(multi_processor_count=1)
    return True


def _on_blocks(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The interpreter holds a block's values as a numpy array, in the block's handle."""
    block = importlib.import_module("triton.language").tensor

    def apply(x: Any) -> Any:
        return block(type(x.handle)(function(x.handle.data), x.handle.dtype), x.type)

    return apply
