"""A case whose plain runs are those of a training plan."""

from __future__ import annotations

from dataclasses import dataclass

from . import training
from .cases import Case
from .trace import Trace


@dataclass(frozen=True)
class Training(Case):
    """Give it a plan and a subject."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("torch", "transformers", "deepspeed")

    @property
    def plan(self) -> training.Plan:
        raise NotImplementedError

    def plain(self, precision: str, device: str) -> Trace:
        return training.train(self.plan, precision, device)
