"""Merges the command line's options with the matrix file's, and builds the workload."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from driftbisect.config import executors
from driftbisect.config.matrix_file import MatrixFile, RunSettings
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
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.workload import Command


@dataclass(frozen=True)
class Options:
    """All the options of one run. Code below `commands/` is given only the group that it needs."""

    stack: StackOptions
    checks: CheckOptions
    command: CommandOptions
    probe: ProbeOptions
    out: Path

    def over(self, table: RunSettings) -> "Options":
        """Fill in the choices of a matrix file's table wherever the command line made none."""
        stack = replace(
            self.stack,
            from_path=self.stack.from_path or (Path(table.from_path) if table.from_path else None),
            added=(*table.added, *self.stack.added),
            overrides=(*table.override, *self.stack.overrides),
            python=self.stack.python or table.python,
            host_torch=self.stack.host_torch or table.host_torch,
        )
        probe = replace(
            self.probe,
            device=self.probe.device or table.device,
            slurm=table.slurm if self.probe.slurm is None else self.probe.slurm,
            parallel=self.probe.parallel or table.parallel,
        )
        merged = replace(self, stack=stack, probe=probe)

        # -k asks for cases in place of the table's command. --suite only widens cases, if any run.
        selects_cases = self.checks.expression is not None
        if self.command.run is None and (selects_cases or table.run is None):
            return replace(merged, checks=_checks_over(self.checks, table))
        if self.command.run in (None, table.run):
            checks = replace(self.checks, suite=None)
            return replace(merged, checks=checks, command=_command_over(self.command, table))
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
        """Return the checks, or the user's command if there is one.

        `outputs` are files that the tool itself writes, which are no input of that command.
        With `packages`, only the cases that test those are selected, unless -k says otherwise.
        """
        command, timeout = self.command, self.probe.timeout or matrix.timeout
        if (command.metrics and command.run is None) or (command.tolerance and not command.metrics):
            raise UsageError("--metric needs a command to --run, and --tolerance needs a --metric.")
        if command.trace and (command.run is None or command.metrics):
            raise UsageError("--trace needs a command to --run, and takes the place of --metric.")
        if command.run is not None:
            _refuse_check_options(self.checks)
        machine = self.executor().hardware()
        if command.run is None:
            return Checks(self.checks, _project_checks(matrix), machine, timeout, packages)
        side_by_side = (self.probe.parallel or 1) > 1
        return Command(command, machine, timeout, [self.out, *outputs], side_by_side)

    def checks_of(self, ends: Sequence[ConfigFile], matrix: MatrixFile) -> Workload:
        """Return the checks that train with two config files, and with any mix of them."""
        if self.checks.ds_configs or self.checks.accelerate_configs:
            raise UsageError("The files to blame take the place of --ds-config and its like.")
        if self.command.metrics or self.command.trace:
            raise UsageError("--metric and --trace need a command to --run.")
        if not ends[0].name.lower().endswith("json") and "distributed_type" not in ends[0].text:
            raise UsageError(
                "The checks read only DeepSpeed's and accelerate's files. For any other, give your "
                "job with --run, and have it read the file that $DRIFTBISECT_CONFIG names."
            )
        machine, timeout = self.executor().hardware(), self.probe.timeout or matrix.timeout
        return ChecksOfAConfig(ends, self.checks, _project_checks(matrix), machine, timeout)


def _checks_over(given: CheckOptions, table: RunSettings) -> CheckOptions:
    """The table's suite goes with its own -k, and its layers with its own model."""
    return replace(
        given,
        expression=given.expression or table.k,
        suite=given.suite or (None if given.expression else table.suite),
        model=given.model or table.model,
        layers=given.layers or (None if given.model else table.layers),
        ds_configs=given.ds_configs or tuple(map(Path, table.ds_config)),
        accelerate_configs=given.accelerate_configs or tuple(map(Path, table.accelerate_config)),
        adapt=given.adapt or table.adapt,
        ranks=given.ranks or table.ranks,
        nodes=given.nodes or table.nodes,
        jobs=given.jobs or table.jobs,
    )


def _command_over(given: CommandOptions, table: RunSettings) -> CommandOptions:
    return CommandOptions(
        run=table.run,
        metrics=given.metrics or (() if given.trace else tuple(table.metric)),
        trace=given.trace or table.trace,
        tolerance=given.tolerance or table.tolerance,
    )


def _project_checks(matrix: MatrixFile) -> ProjectChecks:
    convergence = matrix.convergence
    return ProjectChecks(
        folders=matrix.checks,
        ds_config_folder=matrix.folder / "ds_configs",
        dataset=matrix.folder / convergence.dataset if convergence.dataset else None,
        steps=convergence.steps,
        axes=convergence.axes,
    )


def _refuse_check_options(checks: CheckOptions) -> None:
    is_given = {
        "-k or --suite": checks.expression is not None or checks.suite,
        "--ranks, --seed or --adapt": checks.ranks or checks.seed or checks.adapt,
        "--nodes. Ask for the command's nodes in --slurm": checks.nodes,
        "--model, --layers or --tiny": checks.model or checks.layers or checks.tiny,
        "--dataset or --steps": checks.dataset or checks.steps,
        "--ds-config or --accelerate-config": checks.ds_configs or checks.accelerate_configs,
    }
    for flags, given in is_given.items():
        if given:
            raise UsageError(f"--run replaces the checks, so it cannot go with {flags}.")
