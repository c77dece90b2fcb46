"""What the harness says about one case. It crosses to the outer tool as a JSON line."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Verdict:
    outcome: Literal["pass", "mismatch", "crash", "hang", "skip"]
    signature: str = ""
    message: str = ""
    error: float | None = None
    limit: float | None = None
    # Set where a crash may say more about the stack or the machine than about the case.
    cause: Literal["import", "memory", "machine"] | None = None
    adapters: list[str] = field(default_factory=list)
    log: str = ""
