"""The `matrix` command: runs the cells of the matrix file, one after another."""

from datetime import datetime

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.check import check_stack
from driftbisect.commands.lost_cases import LostCases
from driftbisect.commands.stack_arguments import stacks_since, stacks_then_and_now
from driftbisect.commands.upgrade import Upgrade
from driftbisect.config import cells, matrix_file
from driftbisect.config.base_revision import default_base
from driftbisect.config.matrix_file import Cell
from driftbisect.config.options import Options
from driftbisect.investigation import package_coverage
from driftbisect.investigation.options import UpgradeOptions
from driftbisect.investigation.verdict import no_answer
from driftbisect.model import parsing
from driftbisect.model.stack import Stack
from driftbisect.packages import revisions
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import Error, Unbuildable, UsageError
from driftbisect.util.text import count
from driftbisect.workloads.base import Workload, requirements


@click.command()
@flags.CELLS
@flags.flag(
    "--base REV",
    "The revision to take each cell's old stack from.",
    example="origin/main",
    otherwise="the base of the pull request, merge group or push, or else HEAD",
    see="matrix.md#cells",
)
@flags.flag(
    "--since DATE",
    "Compare each cell's stack as it resolved on that date with how it resolves now.",
    example="2026-01-31",
    read=parsing.moment,
    see="pipeline.md#upgrades-that-come-with-no-pull-request",
)
@flags.DRY_RUN
@flags.run_options(UpgradeOptions)
def matrix(
    names: tuple[str, ...],
    base: str | None,
    since: datetime | None,
    dry_run: bool,
    options: Options,
) -> int:
    """Run the stacks that version_matrix.toml lists.

    Each CELL names one of its [cells.NAME] tables. The default is all of them.
    """
    file = matrix_file.load(options.checks.matrix_file)
    chosen = cells.select(file.cells, names)

    with lifecycle.reporting("matrix", options.out, dry_run) as recorder:
        report = recorder.report
        merged = {name: options.over(cell) for name, cell in chosen.items()}
        pinned = {merged[name] for name, cell in chosen.items() if not cell.compare}
        workloads = {own: own.workload(file) for own in pinned}
        machines = sorted({str(own.executor().hardware()) for own in merged.values()})
        report.title = next(iter(chosen)) if len(chosen) == 1 else count(len(chosen), "cell")
        report.setting = "CPU only" if machines == ["CPU"] else " and ".join(machines)

        lost_cases = LostCases(base, options, file, recorder)
        upgrades: dict[str, Upgrade] = {}
        for name, cell in chosen.items():
            own = merged[name]
            if cell.compare:
                try:
                    sources = _sources(cell.compare, base, since)
                    upgrades[name] = Upgrade(name, sources, own, file, recorder)
                    upgrades[name].run(dry_run)
                except Error as error:
                    report.verdicts.append(no_answer(name, error))
                    if details := str(error).partition("\n")[2]:
                        recorder.note(f"More on why {name} gave no answer:", details)
                continue

            stacks, prober = lifecycle.services(own, workloads[own], recorder)
            try:
                stack = stack_of(cell, stacks, prober.workload)
                if dry_run:
                    forecast.of_stack(stacks, prober, name, stack)
                else:
                    known = file.expectations_of_cells
                    results = check_stack(stacks, prober, name, stack, cell.pins, cell.as_of, known)
                    lost_cases.find(name, prober.workload, stack, results)
            except Unbuildable as problem:
                recorder.add_unbuildable(name, str(problem))
        for name in sorted(package_coverage.share(report.coverage)):
            upgrades[name].reconsider()
        report.exit_code = lifecycle.exit_code(report)
    return report.exit_code


def _sources(
    files: str, base: str | None, since: datetime | None
) -> tuple[StackSource, StackSource]:
    if since:
        return stacks_then_and_now(since, base or revisions.head_at(since), files)
    return stacks_since(base or default_base(), files)


def stack_of(cell: Cell, stacks: StackBuilder, workload: Workload) -> Stack:
    """Resolve the cell. A version that the index lacks stops this cell, and not the others."""
    try:
        return stacks.for_pins(cell.pins, requirements(workload), cell.as_of)
    except UsageError as error:
        raise Unbuildable(str(error)) from None
