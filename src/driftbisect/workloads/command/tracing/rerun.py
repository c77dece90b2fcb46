"""Asks for another run of a traced job on the same stack, which differs from it in some way."""

import json
from dataclasses import dataclass, field
from typing import Protocol

from driftbisect.model.result import Result
from driftbisect.workloads.command.tracing.initial_weights import Redraws


@dataclass(frozen=True)
class Rerun:
    """`environments/startup/tracing` reads these fields."""

    # Whether it computes in float32 where the job asks for half precision.
    float32: bool = False
    # The initial weights that it replaces.
    redraws: Redraws = field(default_factory=dict)
    # The folders whose functions it records, and the step after which that is no longer needed.
    watched: tuple[str, ...] = ()
    last_step: int = 0

    @property
    def text(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    @property
    def variables(self) -> dict[str, str]:
        """Compiled code would keep its half precision, and so would a GPU's tensor cores."""
        uncompiled = {"TORCHDYNAMO_DISABLE": "1"} if self.float32 or self.watched else {}
        return uncompiled | ({"NVIDIA_TF32_OVERRIDE": "0"} if self.float32 else {})

    def __str__(self) -> str:
        ways = {
            "in float32": self.float32,
            "from equal weights": self.redraws,
            "to see which functions run": self.watched,
        }
        return ", ".join(way for way, is_used in ways.items() if is_used)


class Rerunner(Protocol):
    def __call__(self, trace: str, how: Rerun, attempt: int = 1) -> Result:
        """Run the job again wherever it left this trace. The same request gives the same result."""
