"""Asks torch how a module or an optimizer is being run."""

from __future__ import annotations

import os
import sys
from typing import Any

from .models import Module

# How far above a model's call the function `generate` may be.
_GENERATE_DEPTH = 16


def mode_of_a_call(torch: Any) -> str:
    """Return what the kinds of a model's inputs and outputs start with."""
    if torch.is_grad_enabled():
        return ""
    frame = sys._getframe()
    for _ in range(_GENERATE_DEPTH):
        if frame.f_code.co_name == "generate":
            return "generation "
        frame = frame.f_back or frame
    return "eval "


def is_in_autograd(torch: Any) -> bool:
    """Return whether gradients are being computed in this thread. Only torch 2 can tell."""
    return hasattr(torch._C, "_current_graph_task_id") and torch._C._current_graph_task_id() != -1


def is_compiled(module: Module) -> bool:
    is_wrapped = "OptimizedModule" in type(module).__name__
    return is_wrapped or getattr(module, "_compiled_call_impl", None) is not None


def uses_tf32(torch: Any, module: Module) -> bool:
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    backends = torch.backends
    is_convolution = isinstance(module, torch.nn.modules.conv._ConvNd)
    backend = backends.cudnn if is_convolution else backends.cuda.matmul
    try:
        return bool(backend.allow_tf32)
    except RuntimeError:  # the job has chosen by the newer setting
        return bool(backend.fp32_precision == "tf32")


def skips_its_step(torch: Any, optimizer: Any) -> bool:
    """After an overflow in fp16, a fused optimizer is still called, and does nothing."""
    overflow = getattr(optimizer, "found_inf", None)
    return isinstance(overflow, torch.Tensor) and bool(overflow.item())
