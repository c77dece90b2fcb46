"""Cases on one stack that is given by pins: the step that `check`, `matrix` and `watch` share."""

from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import Requirement

from . import known, origins
from .calibration import calibrate
from .config import KnownFailure
from .errors import Error
from .lab import Lab, Results
from .model import Report
from .resolver import just_after, latest
from .stacks import Stack, name_of
from .work import Work, requirements


def stack_for(
    lab: Lab,
    pins: Sequence[str],
    needs: Sequence[str],
    as_of: datetime | None = None,
) -> Stack:
    """With no date given, the other packages are as of the newest pin."""

    def newest(pin: str) -> datetime | None:
        return None if Requirement(pin).url else just_after(lab.index.newest(pin))

    lab.index.require([*pins, *lab.options.extra])
    if lab.options.origin:
        stack = origins.stack(lab, needs, *filter(None, [as_of]))
        for pin in pins:
            stack = origins.moved(lab, stack, pin, as_of)
        return stack
    if pins and not as_of:
        as_of = latest([*map(newest, pins), *map(lab.resolver.first_met, lab.options.extra)])
    wanted = [*pins, *lab.options.extra, *needs]
    return lab.resolver.on_some_python(
        as_of, lambda python: lab.resolver.dated(wanted, as_of, python)
    )


def trial(
    lab: Lab,
    name: str,
    stack: Stack,
    work: Work,
    cases: Sequence[str],
    pins: Sequence[str],
    expected: Sequence[KnownFailure] = (),
    turn: int = 1,
) -> Results:
    """Each case runs until it fails or has had its repeats. Another turn has runs of its own."""
    results: Results = {}
    repeat, overlaid = lab.options.repeat, overlaid_of(lab, stack, pins)
    for attempt in range((turn - 1) * repeat + 1, turn * repeat + 1):
        passing = [case for case in cases if case not in results or results[case].outcome == "pass"]
        results |= lab.probe(name, stack, work, passing, attempt, overlaid)
    known.mark(list(results.values()), expected, stack, work.hardware.device)
    return results


def compare_with_origin(lab: Lab, work: Work, pins: Sequence[str], as_of: datetime | None) -> None:
    """On a single stack, metrics have only the user's own stack to be compared with."""
    if lab.options.metrics and lab.options.origin and pins:
        own = stack_for(lab, [], requirements(work, list(work.needs)), as_of)
        calibrate(lab, work, str(lab.options.origin), own, overlaid_of(lab, own, pins))
    elif lab.options.metrics:
        lab.report.note(
            "With no baseline, metrics pass if they are finite. For one, give --from and a pin."
        )


def overlaid_of(lab: Lab, stack: Stack, pins: Sequence[str]) -> list[str]:
    """The first pin is the one that is likely to differ next time."""
    if not pins or name_of(pins[0]) not in stack.versions or Requirement(pins[0]).url:
        return []
    return [] if lab.index.matching(pins[0])[-1].compiled else [name_of(pins[0])]


def exit_code(report: Report) -> int:
    if any(result.unexpected for probe in report.probes for result in probe.results):
        return 1
    tested = {probe.name for probe in report.probes if probe.tested}
    reasons = [
        f"{probe.name}: {'cannot be run' if probe.problem else 'every case was skipped'}"
        for probe in report.probes
        if probe.name not in tested
    ]
    if reasons:
        raise Error(f"Nothing was checked on {'; '.join(reasons)}.")
    return 0
