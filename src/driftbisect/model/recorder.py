"""Lets any code add probes and notes to the report, which only `commands/` sees and writes."""

from typing import Protocol

from driftbisect.model.cost import Cost
from driftbisect.model.report import Probe
from driftbisect.model.result import Result


class Recorder(Protocol):
    def note(self, text: str, output: str = "") -> None:
        """Add a remark for the reader, with any program output that belongs to it."""

    def add_probe(self, probe: Probe) -> None:
        """Add a probe that is about to run."""

    def add_result(self, result: Result) -> None:
        """Add a result to the newest probe."""

    def add_cost(self, cost: Cost) -> None:
        """Add a measurement that is part of the answer."""

    def add_unbuildable(self, name: str, problem: str) -> None:
        """Say that a stack could not be resolved or installed."""
