"""Defines what the harness says about one case. It is sent to the outer tool as a JSON line."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

# Set where a verdict may say more about the stack or the machine than about the case.
Cause = Optional[Literal["import", "memory", "machine"]]


@dataclass
class Verdict:
    outcome: Literal["pass", "mismatch", "crash", "hang", "skip"]
    # Tells this failure from others, and stays the same from release to release.
    signature: str = ""
    message: str = ""
    # The subject's relative distance from the reference, and the most that would pass.
    error: float | None = None
    limit: float | None = None
    cause: Cause = None
    # For an exception or a dead process, the facts from which the outer tool decides the cause.
    facts: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    # The names of the adapters that acted.
    adapters: list[str] = field(default_factory=list)
    # What the user should know of how it ran.
    warnings: list[str] = field(default_factory=list)
    # For a mismatch, the error of each of the tensors that are furthest off.
    tensors: dict[str, float] = field(default_factory=dict)
    # For a mismatch, the error of each quantity that is off. It is empty unless each has one.
    errors: dict[str, float] = field(default_factory=dict)
    # For a whole training run: its figures, and then those of its baselines.
    training: list[dict[str, Any]] = field(default_factory=list)
    # The name of the case's trace file, if the request asked for traces and the subject ran.
    trace: str | None = None
    log: str = ""
