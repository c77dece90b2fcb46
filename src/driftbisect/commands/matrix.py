"""The `matrix` command: the cells of version_matrix.toml, one after another."""

from collections.abc import Mapping

from ..config import Cell, Config
from ..errors import Unbuildable, UsageError
from ..lab import Lab
from ..options import Options
from ..text import count
from ..trial import exit_code, stack_for, trial
from ..work import requirements


def matrix(lab: Lab, config: Config, given: Options, cells: Mapping[str, Cell]) -> int:
    options = {name: given.over(cell) for name, cell in cells.items()}
    works = {choice: choice.work(config) for choice in set(options.values())}
    machines = sorted({str(work.hardware) for work in works.values()})
    lab.report.title = next(iter(cells)) if len(cells) == 1 else count(len(cells), "cell")
    lab.report.setting = "CPU only" if machines == ["CPU"] else " and ".join(machines)

    for name, cell in cells.items():
        work = works[options[name]]
        cases = list(work.needs)
        with lab.stepping_around(name):
            try:
                needs = requirements(work, cases)
                stack = stack_for(lab, options[name], cell.pins, needs, cell.as_of)
            except UsageError as error:  # such as a version that the index lacks
                raise Unbuildable(str(error)) from None
            lab.forget()
            trial(lab, name, stack, work, cases, cell.pins, config.known_failures)
    return exit_code(lab.report)
