"""The `check` command: runs the selected cases on one stack."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.known_bugs.expected import Expectations
from driftbisect.model.result import UNLIKE_THE_BASELINE, Results
from driftbisect.model.stack import Stack
from driftbisect.probes.calibration import calibrate, needs_baseline, note_what_was_read
from driftbisect.probes.prober import Prober
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import UsageError
from driftbisect.workloads.base import all_cases, requirements
from driftbisect.workloads.command.miniature import blind_spots
from driftbisect.workloads.command.what_ran import skip


@click.command()
@flags.PINS
@flags.AS_OF
@flags.DRY_RUN
@flags.run_options()
def check(pins: tuple[str, ...], as_of: datetime | None, dry_run: bool, options: Options) -> int:
    """Run the checks on one stack.

    Each PIN fixes one package, as in: check deepspeed==0.14.1 torch==2.2.2
    """
    matrix = matrix_file.load(options.checks.matrix_file)
    workload = options.workload(matrix)
    known = Expectations(matrix.known_failures)

    with lifecycle.reporting("check", options.out, dry_run) as recorder:
        report = recorder.report
        stacks, prober = lifecycle.services(options, workload, recorder)
        report.title = name = " ".join(pins) or str(options.stack.from_path or "the newest stack")
        stack = stacks.for_pins(pins, requirements(workload), as_of)
        report.title = ", ".join(stack.main_pins.values()).replace("==", " ") or "no packages"
        report.setting = f"Python {stack.python}, {workload.hardware}"
        if dry_run:
            forecast.of_stack(stacks, prober, name, stack)
        else:
            check_stack(stacks, prober, name, stack, pins, as_of, known, is_a_cell=False)
            report.exit_code = lifecycle.exit_code(report)
    return report.exit_code


def check_stack(
    stacks: StackBuilder,
    prober: Prober,
    name: str,
    stack: Stack,
    pins: Sequence[str],
    as_of: datetime | None,
    known: Expectations,
    is_a_cell: bool = True,
) -> Results:
    """Run every case on the stack. Metrics are compared with the --from stack, without the pins."""
    workload, from_path, baseline = prober.workload, stacks.options.from_path, None
    if workload.job.cost:
        raise UsageError(f"--cost needs two stacks, and {name} is one. Use `compare`.")
    if needs_baseline(workload) and from_path and pins:
        unpinned = stacks.for_pins([], requirements(workload), as_of)
        baseline = calibrate(prober, str(from_path), stacks.variant(unpinned, pins))
    elif needs_baseline(workload):
        judged = "a trace is held only to the rules of training"
        judged = judged if workload.job.is_traced else "metrics pass if they are finite"
        prober.recorder.note(f"With no baseline, {judged}. For one, give --from and a pin.")
    # A cell vouches for its pins, and a baseline is there to judge them.
    variant = replace(stacks.variant(stack, pins), only_asks_for_a_pass=not (is_a_cell or baseline))
    results = prober.repeat(name, variant, prober.discover(variant, list(workload.cases)), baseline)
    device = workload.hardware.device
    for result in results.values():
        if baseline is None:
            note_what_was_read(prober.recorder, result)
            if not result.failed and (reason := blind_spots.learns_nothing(result)):
                skip(result, reason)
        elif result.signature in UNLIKE_THE_BASELINE:
            result.reproduce = prober.reproducer.check(stack, result.case)
    known.mark(list(results.values()), stack, device, all_cases(workload))
    return results
