"""Saves one tiny model or adapter with seeded weights. `checkpoints.py` starts this program."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any

from . import harness
from .sizes import MOST_PARAMETERS


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    # Saving would import these for seconds, only to see whether they wrap the model.
    modules: dict[str, Any] = sys.modules
    modules["deepspeed"] = None
    torch, fields = importlib.import_module("torch"), request["fields"]
    cls = _architecture(fields, *request["class"])
    config = cls.config_class.from_dict(dict(fields))
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in cls(config).parameters())
    if count > MOST_PARAMETERS:
        sys.exit(f"it would still have {count // 10**6} million parameters")

    torch.manual_seed(0)
    model = cls(config)
    if adapter := request.get("adapter"):
        peft = importlib.import_module("peft")
        model = peft.get_peft_model(
            model,
            peft.get_peft_config(
                {**adapter, "init_lora_weights": True}
                if "init_lora_weights" in adapter
                else adapter
            ),
        )
    harness.module("libraries.transformers.tiny_models").fill(dict(model.named_parameters()))
    dtype = fields.get("dtype") or fields.get("torch_dtype")
    if dtype and not adapter:
        model.to(getattr(torch, dtype))
    model.save_pretrained(request["folder"])


def _architecture(fields: dict[str, Any], module: str, name: str) -> Any:
    """Return the class that the real checkpoint was saved from, or else the one that loads it."""
    transformers = importlib.import_module("transformers")
    is_remote_code = module.startswith("transformers_modules")
    for saved in fields.get("architectures") or ():
        if not is_remote_code and hasattr(transformers, saved):
            return getattr(transformers, saved)
    return getattr(importlib.import_module(module), name)
