"""The `list` command: shows the cases."""

from dataclasses import replace

import click

from driftbisect.commands import flags
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.model.flags import options_of


@click.command("list")
@flags.takes([option for option in options_of(*matrix_file.RUN_GROUPS) if option.lists_cases])
def list_cases(options: Options) -> int:
    """List the cases, and the packages that each needs. Nothing is installed."""
    checks = options.checks
    is_narrowed = checks.suite or checks.names_config_files
    if not is_narrowed:
        options = replace(options, checks=replace(checks, suite="full"))
    cases = options.workload(matrix_file.load(checks.matrix_file)).cases
    width = max(map(len, cases))
    for name, case in cases.items():
        print(f"{name:{width}}  {' '.join(case.needs)}")
    return 0
