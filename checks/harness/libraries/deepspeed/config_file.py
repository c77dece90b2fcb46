"""Validates a DeepSpeed config file, and says how a team with that file trains."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ... import ds_config
from ...ds_config import Config, lookup
from ..library import BadConfig, Traits

_SWITCHES = ("bf16", "fp16", "torch_autocast", "hybrid_engine")
_STAGES = [0, 1, 2, 3]
# Other names that DeepSpeed takes for keys which the list of known bugs asks about.
_ALIASES = {
    f"zero_optimization.{alias}": f"zero_optimization.{key}"
    for alias, key in [
        ("cpu_offload", "offload_optimizer.device"),
        ("module_granularity_threshold", "stage3_module_granularity_threshold"),
        ("use_all_reduce_for_fetch_params", "stage3_use_all_reduce_for_fetch_params"),
    ]
}


def read(contents: Any) -> Config:
    """Validate the parts of the file that the checks read. DeepSpeed validates the rest."""
    if not isinstance(contents, dict):
        raise BadConfig("it is not a DeepSpeed config, which holds one JSON object.")
    if "bfloat16" in contents:  # the section's older name
        contents.setdefault("bf16", contents.pop("bfloat16"))
    for name in ("zero_optimization", *_SWITCHES):
        if not isinstance(contents.get(name, {}), dict):
            raise BadConfig(f"{name} must be a JSON object.")
    zero = contents.get("zero_optimization", {})
    if zero.get("stage", 0) not in [*_STAGES, "auto"]:
        raise BadConfig('zero_optimization.stage must be 0, 1, 2, 3 or "auto".')
    if not isinstance(zero.get("offload_optimizer"), (dict, type(None))):
        raise BadConfig("zero_optimization.offload_optimizer must be a JSON object.")
    for name in _SWITCHES:
        enabled = contents.get(name, {}).get("enabled", False)
        if not isinstance(enabled, bool) and enabled != "auto":
            raise BadConfig(f'{name}.enabled must be true, false or "auto".')
    return contents


def most_like(config: Config) -> str:
    """Return the name of the bundled file with this config's ZeRO stage and offload."""
    stage = lookup(config, "zero_optimization.stage") or 0
    offloads = lookup(config, "zero_optimization.offload_optimizer.device") in ("cpu", "nvme")
    return f"zero{stage}{'_offload' if offloads else ''}.json"


def traits(config: Config) -> Traits:
    """An "auto" may stand for anything."""
    stage = lookup(config, "zero_optimization.stage") or 0
    # torch_autocast is one of the keys. The dtype that a bug needs is that of the weights.
    dtypes = ds_config.dtypes({**config, "torch_autocast": {}})
    return {
        "stage": _STAGES if stage == "auto" else [stage],
        "dtype": dtypes,
        "scheduler": [lookup(config, "scheduler.type")],
        "keys": [_ALIASES.get(key, key) for key in _switched_on(config)],
    }


def _switched_on(section: Config, prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys whose values are not off."""
    for key, value in section.items():
        if value not in (None, False, "none"):
            yield prefix + key
        if isinstance(value, dict):
            yield from _switched_on(value, f"{prefix}{key}.")
