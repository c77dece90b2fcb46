"""Keeps a library from compiling its own small helpers on a CPU."""

from ...stack import torch


def run_helpers_as_written(device: str) -> None:
    """To compile one takes up to a minute, and gives C++ code that no GPU would run."""
    if device == "cpu" and hasattr(torch, "_dynamo"):
        torch._dynamo.config.disable = True
