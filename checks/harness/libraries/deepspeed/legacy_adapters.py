"""Adapters that let an old DeepSpeed run on a newer stack, by supplying what has been removed."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import math
import socket
import sys
from types import ModuleType
from typing import Any


def torch_six() -> bool:
    """Supply `torch._six`, from which old DeepSpeed imports infinity."""
    if importlib.util.find_spec("torch._six"):
        return False
    stand_in = ModuleType("torch._six")
    vars(stand_in)["inf"] = math.inf
    sys.modules["torch._six"] = stand_in
    return True


def elastic_names() -> bool:
    """Supply two names that DeepSpeed imports from torch's elastic agent. No check uses them."""
    api = "torch.distributed.elastic.agent.server.api"
    return _supply(api, log=logging.getLogger(api), _get_socket_with_port=socket.socket)


def numpy_bufsize() -> bool:
    """Supply `numpy.BUFSIZE`, which DeepSpeed's autotuner imports and numpy 2 has dropped."""
    return _supply("numpy", BUFSIZE=8192)


def newer_cpp_standard(flags: list[str]) -> list[str]:
    """Drop DeepSpeed's request for C++14, so that torch picks the standard its headers need."""
    return [flag for flag in flags if flag != "-std=c++14"]


def _supply(module: str, **names: Any) -> bool:
    """Add the names that the module lacks, and return whether it lacked any."""
    contents = vars(importlib.import_module(module))
    missing = {name: value for name, value in names.items() if name not in contents}
    contents.update(missing)
    return bool(missing)
