"""The `matrix` command: the cells of version_matrix.toml, one after another."""

from collections.abc import Mapping

from .. import forecast
from ..config import Cell, Config
from ..errors import Unbuildable, UsageError
from ..lab import Lab
from ..stacks import Stack
from ..text import count
from ..trial import compare_with_origin, exit_code, stack_for, trial
from ..work import Work, requirements


def matrix(lab: Lab, config: Config, cells: Mapping[str, Cell]) -> int:
    options = {name: lab.options.over(cell) for name, cell in cells.items()}
    works = {choice: choice.work(config) for choice in set(options.values())}
    machines = sorted({str(work.hardware) for work in works.values()})
    lab.report.title = next(iter(cells)) if len(cells) == 1 else count(len(cells), "cell")
    lab.report.setting = "CPU only" if machines == ["CPU"] else " and ".join(machines)

    for name, cell in cells.items():
        own, work = Lab(lab.report, options[name]), works[options[name]]
        with own.stepping_around(name):
            stack = stack_of(own, work, cell)
            if own.options.dry_run:
                forecast.of_stack(own, name, stack, list(work.needs))
                continue
            compare_with_origin(own, work, cell.pins, cell.as_of)
            trial(own, name, stack, work, list(work.needs), cell.pins, config.known_failures)
    return exit_code(lab.report)


def stack_of(lab: Lab, work: Work, cell: Cell) -> Stack:
    try:
        return stack_for(lab, cell.pins, requirements(work, list(work.needs)), cell.as_of)
    except UsageError as error:  # such as a version that the index lacks
        raise Unbuildable(str(error)) from None
