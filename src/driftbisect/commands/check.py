"""The `check` command: some cases on one stack."""

from collections.abc import Sequence
from datetime import datetime

from .. import forecast
from ..config import KnownFailure
from ..lab import Lab
from ..trial import compare_with_origin, exit_code, stack_for, trial
from ..work import Work, requirements


def check(
    lab: Lab,
    work: Work,
    pins: Sequence[str],
    as_of: datetime | None,
    known: Sequence[KnownFailure],
) -> int:
    cases = list(work.needs)
    lab.report.title = name = " ".join(pins) or str(lab.options.origin or "the newest stack")
    stack = stack_for(lab, pins, requirements(work, cases), as_of)
    lab.report.title = ", ".join(stack.main_pins.values()).replace("==", " ") or "no packages"
    lab.report.setting = f"Python {stack.python}, {work.hardware}"
    if lab.options.dry_run:
        return forecast.of_stack(lab, name, stack, cases)
    compare_with_origin(lab, work, pins, as_of)
    trial(lab, name, stack, work, cases, pins, known)
    return exit_code(lab.report)
