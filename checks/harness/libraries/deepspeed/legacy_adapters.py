"""Lets a release run on a stack that it never supported, by supplying what has since gone."""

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
    """DeepSpeed takes infinity from a module that torch has dropped."""
    if importlib.util.find_spec("torch._six"):
        return False
    _stand_in("torch._six", inf=math.inf)
    return True


def elastic_names() -> bool:
    """It imports two names of torch's elastic agent, which no check starts."""
    api = "torch.distributed.elastic.agent.server.api"
    return _supply(api, log=logging.getLogger(api), _get_socket_with_port=socket.socket)


def numpy_bufsize() -> bool:
    """Its autotuner imports a constant that numpy has dropped."""
    return _supply("numpy", BUFSIZE=8192)


def newer_cpp_standard(flags: list[str]) -> list[str]:
    """DeepSpeed asks for C++14. Left to itself, torch picks the standard that its headers need."""
    return [flag for flag in flags if flag != "-std=c++14"]


def _supply(module: str, **names: Any) -> bool:
    contents = vars(importlib.import_module(module))
    missing = {name: value for name, value in names.items() if name not in contents}
    contents.update(missing)
    return bool(missing)


def _stand_in(module: str, **names: Any) -> None:
    sys.modules[module] = ModuleType(module)
    vars(sys.modules[module]).update(names)
