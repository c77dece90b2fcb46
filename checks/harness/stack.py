"""Stand-ins for the libraries under test, each of which imports the real one when first used.

A check takes its libraries from here, so that its cases can be listed with no stack installed.
"""

from __future__ import annotations

import importlib
from typing import Any

Tensor = Any
Model = Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


accelerate: Any = _LazyModule("accelerate")
bitsandbytes: Any = _LazyModule("bitsandbytes")
datasets: Any = _LazyModule("datasets")
deepspeed: Any = _LazyModule("deepspeed")
dist: Any = _LazyModule("torch.distributed")
np: Any = _LazyModule("numpy")
peft: Any = _LazyModule("peft")
tokenizers: Any = _LazyModule("tokenizers")
torch: Any = _LazyModule("torch")
transformers: Any = _LazyModule("transformers")
trl: Any = _LazyModule("trl")
