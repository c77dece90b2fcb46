"""The `matrix` command: runs the cells of the matrix file, one after another."""

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.check import check_stack
from driftbisect.config import cells, matrix_file
from driftbisect.config.matrix_file import Cell
from driftbisect.config.options import Options
from driftbisect.model.stack import Stack
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import count
from driftbisect.workloads.base import Workload, requirements


@click.command()
@flags.CELLS
@flags.DRY_RUN
@flags.shared_options
def matrix(names: tuple[str, ...], dry_run: bool, options: Options) -> int:
    """Run the cells of version_matrix.toml."""
    file = matrix_file.load(options.checks.matrix_file)
    chosen = cells.select(file.cells, names)

    with lifecycle.reporting("matrix", options.out, dry_run) as recorder:
        report = recorder.report
        merged = {name: options.over(cell) for name, cell in chosen.items()}
        workloads = {own: own.workload(file) for own in set(merged.values())}
        machines = sorted({str(workload.hardware) for workload in workloads.values()})
        report.title = next(iter(chosen)) if len(chosen) == 1 else count(len(chosen), "cell")
        report.setting = "CPU only" if machines == ["CPU"] else " and ".join(machines)

        for name, cell in chosen.items():
            stacks, prober = lifecycle.services(merged[name], workloads[merged[name]], recorder)
            try:
                stack = stack_of(cell, stacks, prober.workload)
                if dry_run:
                    forecast.of_stack(stacks, prober, name, stack)
                else:
                    known = file.known_failures
                    check_stack(stacks, prober, name, stack, cell.pins, cell.as_of, known)
            except Unbuildable as problem:
                recorder.add_unbuildable(name, str(problem))
        report.exit_code = lifecycle.exit_code(report)
    return report.exit_code


def stack_of(cell: Cell, stacks: StackBuilder, workload: Workload) -> Stack:
    """Resolve the cell. A version that the index lacks stops this cell, and not the others."""
    try:
        return stacks.for_pins(cell.pins, requirements(workload), cell.as_of)
    except UsageError as error:
        raise Unbuildable(str(error)) from None
