"""The libraries under test, each imported when it is first used."""

from __future__ import annotations

import importlib
from typing import Any

Tensor = Any
Model = Any


class _Library:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


accelerate: Any = _Library("accelerate")
datasets: Any = _Library("datasets")
deepspeed: Any = _Library("deepspeed")
dist: Any = _Library("torch.distributed")
np: Any = _Library("numpy")
peft: Any = _Library("peft")
torch: Any = _Library("torch")
transformers: Any = _Library("transformers")
