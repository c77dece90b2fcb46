"""Merges the command line's options with the matrix file's, and builds the workload."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from driftbisect.config import executors
from driftbisect.config.matrix_file import Cell, MatrixFile, RunSettings
from driftbisect.investigation.options import SearchOptions, UpgradeOptions
from driftbisect.model.flags import options_of, over_cell
from driftbisect.model.variant import ConfigFile
from driftbisect.probes.executor import Executor
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.util.errors import UsageError
from driftbisect.workloads.base import Workload
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.of_a_config import ChecksOfAConfig
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks
from driftbisect.workloads.command.cost.workload import CommandWithCost
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.workload import Command

DEFAULT_OUT = Path("driftbisect-out")


@dataclass(frozen=True)
class Options:
    """All the options of one run. Code below `commands/` is given only the group that it needs."""

    stack: StackOptions = field(default_factory=StackOptions)
    checks: CheckOptions = field(default_factory=CheckOptions)
    command: CommandOptions = field(default_factory=CommandOptions)
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    search: SearchOptions = field(default_factory=SearchOptions)
    upgrade: UpgradeOptions = field(default_factory=UpgradeOptions)
    out: Path = DEFAULT_OUT

    def over(self, table: RunSettings) -> "Options":
        """Fill in the choices of a matrix file's table wherever the command line made none."""
        merged = replace(
            self, stack=over_cell(self.stack, table), probe=over_cell(self.probe, table)
        )
        if isinstance(table, Cell):
            merged = replace(merged, upgrade=over_cell(self.upgrade, table))

        # -k asks for cases in place of the table's job. --suite only widens cases, if any run.
        selects_cases = self.checks.expression is not None
        if self.command.run is None and (selects_cases or table.run is None):
            checks = over_cell(self.checks, table)
            is_tiny = checks.tiny if table.run is None else self.checks.tiny
            return replace(merged, checks=replace(checks, tiny=is_tiny))
        if self.command.run in (None, table.run):
            checks = replace(self.checks, suite=None)
            return replace(merged, checks=checks, command=over_cell(self.command, table))
        return merged

    def executor(self) -> Executor:
        """Return what runs the probes: this machine, or Slurm."""
        if (self.checks.nodes or 1) > 1 and self.probe.slurm is None:
            raise UsageError("--nodes needs --slurm, which provides the nodes.")
        return executors.get(self.probe.slurm, self.checks.nodes, self.probe.device)

    def workload(
        self,
        matrix: MatrixFile,
        outputs: tuple[Path, ...] = (),
        packages: Collection[str] | None = None,
    ) -> Workload:
        """Return the checks, or the user's job if there is one.

        `outputs` are files that the tool itself writes, which are no input of that job.
        With `packages`, only the cases that test those are selected, unless -k says otherwise.
        """
        command, timeout = self.command, self.probe.timeout or matrix.timeout
        if command.metrics and command.run is None:
            raise UsageError("--metric needs a command to --run.")
        self._require_measurable()
        if command.tolerance and not (command.metrics or command.trace or command.tiny):
            raise UsageError("--tolerance needs a --metric, --trace or --tiny.")
        if (command.follow is not None or command.may_post_to) and not command.is_guarded:
            raise UsageError("--follow and --may-post-to need --trace, --tiny or --cost.")
        if command.tiny_length and not (command.tiny and command.run is not None):
            raise UsageError("--tiny-length needs --tiny and a command to --run.")
        if command.trace and (command.run is None or command.metrics):
            raise UsageError("--trace needs a command to --run, and takes the place of --metric.")
        if command.run is not None:
            _refuse_check_options(self.checks)
        machine = self.executor().hardware()
        if command.run is None:
            return Checks(self.checks, _project_checks(matrix), machine, timeout, packages)
        side_by_side = (self.probe.parallel or 1) > 1

        def job(options: CommandOptions) -> Command:
            return Command(options, machine, timeout, [self.out, *outputs], side_by_side)

        return CommandWithCost(command, job) if command.cost else job(command)

    def _require_measurable(self) -> None:
        command = self.command
        if not command.cost:
            if command.cost_limit or command.cost_runs:
                raise UsageError("--cost-limit and --cost-runs need --cost.")
        elif command.run is None:
            raise UsageError("--cost needs a command to --run.")
        elif command.tiny:
            raise UsageError("--cost cannot go with --tiny, since a miniature has other costs.")
        elif (self.probe.parallel or 1) > 1:
            raise UsageError("--cost runs one job at a time, so it cannot go with --parallel.")
        elif self.probe.slurm is not None:
            raise UsageError(
                "--cost needs all runs on one machine, so it cannot go with --slurm. Start "
                "driftbisect itself in a job, as in: srun --exclusive driftbisect ..."
            )

    def checks_of(self, files: Sequence[ConfigFile], matrix: MatrixFile) -> Workload:
        """Return the checks that train with two config files, and with any mix of them."""
        if self.checks.names_config_files:
            raise UsageError("The files to blame take the place of --ds-config and its like.")
        if self.command.metrics or self.command.trace or self.command.cost:
            raise UsageError("--metric, --trace and --cost need a command to --run.")
        machine, timeout = self.executor().hardware(), self.probe.timeout or matrix.timeout
        return ChecksOfAConfig(files, self.checks, _project_checks(matrix), machine, timeout)


def _project_checks(matrix: MatrixFile) -> ProjectChecks:
    convergence = matrix.convergence
    return ProjectChecks(
        folders=matrix.checks,
        home=matrix.folder,
        dataset=matrix.folder / convergence.dataset if convergence.dataset else None,
        steps=convergence.steps,
        axes=convergence.axes,
    )


def _refuse_check_options(checks: CheckOptions) -> None:
    for option in options_of(checks):
        if option.is_given(checks) and not option.allowed_with_run:
            raise UsageError(f"--run replaces the checks, so it cannot go with {option.flags[0]}.")
