"""Lists the keys of DeepSpeed's config. It has no schema, so we watch which ones it looks up."""

from __future__ import annotations

import importlib
from typing import Any


class _Watched(dict[str, Any]):
    """A config that remembers every key that is looked up in it."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.asked: set[str] = set()

    def __contains__(self, key: object) -> bool:
        self.asked.add(str(key))
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return self  # for `key in config.keys()`


def listed() -> dict[str, list[str]]:
    """Return the keys of the top level and of the zero_optimization section."""
    config = _Watched(train_batch_size=1)
    parsed = importlib.import_module("deepspeed.runtime.config").DeepSpeedConfig(config)
    zero = type(parsed.zero_config)
    fields = getattr(zero, "model_fields", None) or zero.__fields__
    return {
        "DeepSpeedConfig": sorted(config.asked),
        "zero_optimization": [field.alias or name for name, field in fields.items()],
    }
