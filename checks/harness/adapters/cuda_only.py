"""Lets a DeepSpeed that knows only CUDA devices run on the CPU."""

from __future__ import annotations

import contextlib
import importlib
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..stack import deepspeed, torch


class _Finished:
    """A stream or an event. On the CPU, work is done when the call returns."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, method: str) -> Any:
        return lambda *_, **__: True


def cpu_as_device() -> bool:
    """Its CUDA accelerator is given the CPU's answers."""
    accelerator = deepspeed.accelerator.get_accelerator()
    if accelerator.device_name() == "cpu":
        return False
    answers: dict[str, Any] = {
        "device_name": "cpu",
        "current_device_name": "cpu",
        "current_device": "cpu",
        "device_count": 1,
        "is_available": True,
        "is_bf16_supported": True,
        "is_fp16_supported": True,
        "on_accelerator": True,
        "current_stream": _Finished(),
        "default_stream": _Finished(),
        "stream": contextlib.nullcontext(),
        **dict.fromkeys(["set_device", "synchronize", "range_push", "range_pop"]),
        **{name: 0 for name in dir(accelerator) if "memory_" in name},
        "memory_stats": defaultdict(int),
    }
    kind = type(accelerator)
    for method, answer in answers.items():
        setattr(kind, method, lambda *_, answer=answer, **__: answer)
    for name in dir(kind):
        if name.endswith("Tensor"):
            setattr(kind, name, getattr(torch, name))
    kind.Stream = kind.Event = _Finished
    kind.pin_memory = lambda _, tensor: tensor
    return True


def no_record_stream() -> bool:
    """ZeRO-3 tells tensors of their stream, which CPU tensors refuse to hear."""
    stage3 = Path(deepspeed.__file__).with_name("runtime") / "zero" / "stage3.py"
    if b"is_synchronized_device" in stage3.read_bytes():
        return False
    torch.Tensor.record_stream = lambda *_: None
    return True


def torch_flatten() -> bool:
    """It compiles an op that only wraps two functions of torch."""
    builder = getattr(importlib.import_module("deepspeed.runtime.engine"), "UtilsBuilder", None)
    if builder is None:
        return False
    builder.load = lambda *_, **__: SimpleNamespace(
        flatten=torch._utils._flatten_dense_tensors, unflatten=torch._utils._unflatten_dense_tensors
    )
    return True
