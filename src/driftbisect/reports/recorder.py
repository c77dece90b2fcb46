"""Adds probes, results and notes to the report while a command runs."""

from dataclasses import dataclass
from pathlib import Path

from driftbisect.model.cost import Cost
from driftbisect.model.report import Probe, Report, Verdict
from driftbisect.model.result import Result
from driftbisect.reports import output_folder
from driftbisect.util import progress


@dataclass(frozen=True)
class ReportRecorder:
    """The `Recorder` that commands hand to the code below them."""

    report: Report
    # The output folder, which gets each result's log at once.
    out: Path
    # The name of the verdict that the probes are run for, if any.
    comparison: str | None = None

    def note(self, text: str, output: str = "") -> None:
        self.report.note(text, output)

    def add_probe(self, probe: Probe) -> None:
        probe.comparison = self.comparison
        self.report.probes.append(probe)

    def add_result(self, result: Result) -> None:
        output_folder.add(self.report, result, self.out)

    def add_cost(self, cost: Cost) -> None:
        cost.comparison = self.comparison
        self.report.costs.append(cost)

    def publish(self, verdict: Verdict) -> None:
        """Show a red verdict and write the reports now, since a time limit may end the run."""
        self.report.set_verdict(verdict)
        progress.say(verdict.text)
        output_folder.write(self.report.model_copy(update={"exit_code": 1}), self.out)

    def add_unbuildable(self, name: str, problem: str) -> None:
        probe = Probe(name=name, problem=problem, comparison=self.comparison)
        if probe not in self.report.probes:
            self.report.probes.append(probe)
            progress.say(f"{name}: cannot be installed")
