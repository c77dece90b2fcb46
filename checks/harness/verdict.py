"""What the harness says about one case. It crosses to the outer tool as a JSON line."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

# Set where a verdict may say more about the stack or the machine than about the case.
Cause = Optional[Literal["import", "memory", "machine"]]


@dataclass
class Verdict:
    outcome: Literal["pass", "mismatch", "crash", "hang", "skip"]
    signature: str = ""
    message: str = ""
    error: float | None = None
    limit: float | None = None
    cause: Cause = None
    seconds: float = 0.0
    adapters: list[str] = field(default_factory=list)
    # The error of those that are furthest off.
    tensors: dict[str, float] = field(default_factory=dict)
    # For a whole training run: its figures, and then those of its baselines.
    training: list[dict[str, Any]] = field(default_factory=list)
    log: str = ""
