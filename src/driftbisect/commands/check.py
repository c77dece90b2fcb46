"""The `check` command: some cases on one stack."""

from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import Requirement

from ..errors import Error
from ..lab import Lab
from ..options import Options
from ..resolver import just_after, latest, on_some_python
from ..stacks import Stack, name_of
from ..work import Work, requirements


def check(
    lab: Lab, work: Work, options: Options, pins: Sequence[str], as_of: datetime | None
) -> int:
    lab.report.title = " ".join(pins) or "the newest stack"
    stack = stack_for(lab, work, options, pins, as_of)
    lab.report.title = ", ".join(stack.main_pins.values()).replace("==", " ") or "no packages"
    lab.report.setting = f"Python {stack.python}, {work.hardware}"

    name = " ".join(pins) or "newest"
    results = lab.probe(name, stack, work, list(work.needs), overlaid=overlay(lab, stack, pins))
    if all(result.outcome == "skip" for result in results.values()):
        raise Error("Every case was skipped, so nothing was checked.")
    return int(any(result.failed for result in results.values()))


def stack_for(
    lab: Lab, work: Work, options: Options, pins: Sequence[str], as_of: datetime | None
) -> Stack:
    """With no date given, the other packages are as of the newest pin."""
    lab.index.require([*pins, *options.extra])
    if pins and not as_of:
        newest = [
            None if Requirement(p).url else just_after(lab.index.matching(p)[-1]) for p in pins
        ]
        as_of = latest([*newest, *map(lab.resolver.first_met, options.extra)])
    wanted = [*pins, *options.extra, *requirements(work, list(work.needs))]
    return on_some_python(
        options.python, as_of, lambda python: lab.resolver.dated(wanted, as_of, python)
    )


def overlay(lab: Lab, stack: Stack, pins: Sequence[str]) -> str | None:
    """The first pin is the one that is likely to differ next time."""
    if not pins or name_of(pins[0]) not in stack.versions or Requirement(pins[0]).url:
        return None
    return None if lab.index.matching(pins[0])[-1].compiled else name_of(pins[0])
