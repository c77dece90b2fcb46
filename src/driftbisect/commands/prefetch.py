"""The `prefetch` commands: fill a wheelhouse with what another command will need offline."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import click

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.matrix import stack_of
from driftbisect.config import cells, matrix_file
from driftbisect.config.matrix_file import Cell, MatrixFile
from driftbisect.config.options import Options
from driftbisect.investigation.axes.releases import cases_using, releases_between
from driftbisect.model import parsing
from driftbisect.model.recorder import Recorder
from driftbisect.model.report import Report
from driftbisect.model.stack import Stack
from driftbisect.stacks.prefetch import Prefetcher
from driftbisect.util import progress
from driftbisect.util.errors import Error, Unbuildable, UsageError
from driftbisect.util.text import count, spread
from driftbisect.workloads.base import requirements


@click.group()
def prefetch() -> None:
    """Download what a command needs, to run it offline.

    For example: prefetch bisect deepspeed 0.12.4 0.14.1 --wheelhouse wheels
    """


@prefetch.command("check")
@flags.PINS
@flags.AS_OF
@flags.run_options()
def for_check(pins: tuple[str, ...], as_of: datetime | None, options: Options) -> int:
    """Download what `check` needs for the stack with these pins."""
    cell = Cell().model_copy(update={"pins": list(pins), "as_of": as_of})
    matrix = matrix_file.load(options.checks.matrix_file)
    return _fetch_cells({" ".join(pins) or "the newest stack": cell}, matrix, options)


@prefetch.command("matrix")
@flags.CELLS
@flags.run_options()
def for_matrix(names: tuple[str, ...], options: Options) -> int:
    """Download what `matrix` needs for these cells."""
    matrix = matrix_file.load(options.checks.matrix_file)
    return _fetch_cells(cells.select(matrix.cells, names), matrix, options)


@prefetch.command("bisect")
@flags.PACKAGE
@click.argument("ends", nargs=2, metavar="A B")
@flags.flag(
    "--most N",
    "Fetch only N evenly spaced releases.",
    example="9",
    read=parsing.whole_number(2),
    see="gpus.md#no-network",
)
@flags.run_options()
def for_bisect(package: str, ends: tuple[str, str], most: int | None, options: Options) -> int:
    """Download what `bisect` needs for the releases from A to B."""
    matrix = matrix_file.load(options.checks.matrix_file)
    folder, options = _online(options)
    with lifecycle.reporting("prefetch", options.out) as recorder:
        stacks, prober = lifecycle.services(options, options.workload(matrix), recorder)
        prefetcher = Prefetcher(folder, stacks.sources, prober.environments)
        releases = releases_between(stacks, package, *ends)
        needs = requirements(prober.workload, cases_using(stacks, prober.workload, releases[-1]))
        strategy = stacks.for_range([releases[0], releases[-1]], needs)[0]
        fetched = [
            _fetch(prefetcher, recorder, str(release), partial(strategy.stack, release))
            for release in spread(releases, most or len(releases))
        ]
        _summarise(recorder.report, folder, f"{sum(fetched)} of {count(len(releases), 'release')}")
        if not (fetched[0] and fetched[-1]):
            raise Error("An end could not be fetched, so the bisect cannot run.")
    return 0


def _fetch_cells(chosen: Mapping[str, Cell], matrix: MatrixFile, options: Options) -> int:
    folder, options = _online(options)
    with lifecycle.reporting("prefetch", options.out) as recorder:
        fetched = []
        for name, cell in chosen.items():
            own = options.over(cell)
            stacks, prober = lifecycle.services(own, own.workload(matrix), recorder)
            prefetcher = Prefetcher(folder, stacks.sources, prober.environments)
            resolve = partial(stack_of, cell, stacks, prober.workload)
            fetched.append(_fetch(prefetcher, recorder, name, resolve))
        _summarise(recorder.report, folder, f"{sum(fetched)} of {count(len(chosen), 'stack')}")
        if not all(fetched):
            raise Error("Not every stack could be fetched.")
    return 0


def _online(options: Options) -> tuple[Path, Options]:
    """Return the folder to fill, and the options for a machine with a network and no GPU."""
    if options.stack.wheelhouse is None:
        raise UsageError("prefetch needs a folder to fill: add --wheelhouse DIR.")
    stack, probe = replace(options.stack, wheelhouse=None), replace(options.probe, device="cpu")
    return options.stack.wheelhouse, replace(options, stack=stack, probe=probe)


def _fetch(
    prefetcher: Prefetcher, recorder: Recorder, name: str, resolve: Callable[[], Stack]
) -> bool:
    """Resolve and fetch one stack. Return whether that worked."""
    try:
        prefetcher.fetch(resolve())
    except Unbuildable as problem:
        recorder.add_unbuildable(name, str(problem))
        recorder.note(f"{name} could not be fetched:", str(problem))
        return False
    progress.say(f"{name}: fetched")
    return True


def _summarise(report: Report, folder: Path, what: str) -> None:
    sizes = [file.stat().st_size for file in folder.glob("*.whl")]
    report.title = "prefetch"
    report.note(
        f"Fetched {what}. The wheelhouse holds {count(len(sizes), 'wheel')}, "
        f"{sum(sizes) / 1e6:.0f} MB. On the runner, give the same command without 'prefetch'."
    )
