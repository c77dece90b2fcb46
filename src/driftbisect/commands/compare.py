"""The `compare` command: says whether an upgrade is safe, by running cases on both stacks."""

import click

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.stack_arguments import read_stacks
from driftbisect.commands.upgrade import Upgrade
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.options import SearchOptions, UpgradeOptions
from driftbisect.investigation.verdict import no_answer
from driftbisect.util.errors import Error


@click.command()
@click.argument("old")
@click.argument("new")
@flags.DRY_RUN
@flags.run_options(UpgradeOptions, SearchOptions)
def compare(old: str, new: str, dry_run: bool, options: Options) -> int:
    """Say whether an upgrade is safe.

    OLD and NEW are requirements or lock files, environments, dates, or files at a git revision, as
    in: compare main:uv.lock uv.lock
    """
    matrix = matrix_file.load(options.checks.matrix_file)
    with lifecycle.reporting("compare", options.out, dry_run) as recorder:
        report = recorder.report
        report.title = f"{old} -> {new}"
        sources = read_stacks(old, new, options)
        is_chosen = options.command.run is not None or options.checks.expression is not None
        upgrade = Upgrade(report.title, sources, options, matrix, recorder, always_runs=is_chosen)
        try:
            upgrade.run(dry_run)
        except Error as error:
            report.verdicts.append(no_answer(report.title, error))
            raise
        report.exit_code = 0 if dry_run else lifecycle.exit_code(report)
    return report.exit_code
