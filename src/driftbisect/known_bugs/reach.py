"""Decides whether a bug can reach a team, from its DeepSpeed and accelerate files.

A bug is ruled out only by what a file says. "auto" may stand for anything.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from driftbisect.known_bugs.bug_list import Bug, Needs

Contents = Mapping[str, Any]


@dataclass(frozen=True)
class Setup:
    """One way in which a team trains."""

    # Its DeepSpeed config, or None if it uses no DeepSpeed.
    deepspeed: Contents | None
    # The version of FSDP that accelerate starts, if any.
    fsdp: int | None = None

    @classmethod
    def of_accelerate(cls, file: Contents) -> "Setup":
        """`file` is as `library_configs.accelerate` returns it."""
        if "fsdp_config" in file:
            return cls(None, file["fsdp_config"]["fsdp_version"])
        section = file["deepspeed_config"]
        if not section or "deepspeed_config_file" in section:
            return cls(section.get("deepspeed_config_file"))
        zero: dict[str, Any] = {"stage": section["zero_stage"]}
        for name in ("offload_optimizer", "offload_param"):
            zero[name] = {"device": section.get(f"{name}_device")}
        return cls({"zero_optimization": zero, file["mixed_precision"]: {"enabled": True}})

    def is_reached_by(self, bug: Bug) -> bool:
        if bug.needs.fsdp:
            return self.fsdp in bug.needs.fsdp
        if self.deepspeed is None:
            return bug.package != "deepspeed" and bug.needs == Needs()
        return _has(self.deepspeed, bug.needs)


def _has(config: Contents, needs: Needs) -> bool:
    stage, scheduler = _at(config, "zero_optimization.stage") or 0, _at(config, "scheduler.type")
    return (
        (not needs.stage or stage in [*needs.stage, "auto"])
        and (not needs.dtype or not _dtypes(config).isdisjoint(needs.dtype))
        and (not needs.scheduler or scheduler in needs.scheduler)
        and all(_at(config, key) not in (None, False, "none") for key in needs.keys)
    )


def _dtypes(config: Contents) -> set[str]:
    switches = {dtype: _at(config, f"{dtype}.enabled") for dtype in ("bf16", "fp16")}
    chosen = {dtype for dtype, switch in switches.items() if switch is True}
    return chosen or {"fp32", *(dtype for dtype, switch in switches.items() if switch == "auto")}


def _at(config: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        config = config.get(key) if isinstance(config, Mapping) else None
    return config
