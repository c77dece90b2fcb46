"""The flags that several commands take, in one group for each class of options."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from driftbisect.config.options import Options
from driftbisect.investigation.options import SearchOptions
from driftbisect.model import parsing
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.command.options import CommandOptions

Command = Callable[..., int]

_PATH = click.Path(path_type=Path)

_CHECKS = [
    click.option(
        "-k",
        "--keywords",
        "expression",
        metavar="EXPR",
        help="Select cases by words in their ids, as in: -k 'zero and not fp16'",
    ),
    click.option(
        "--suite",
        type=click.Choice(["quick", "full"]),
        help="The set of cases to select from. The default is quick, or full with -k.",
    ),
    click.option(
        "--model", metavar="NAME_OR_DIR", help="Use this model in place of the built-in tiny ones."
    ),
    click.option(
        "--layers",
        type=click.IntRange(1),
        metavar="N",
        help="Shrink the --model to N layers, with random weights.",
    ),
    click.option(
        "--tiny", is_flag=True, help="Shrink the --model in depth and width, with random weights."
    ),
    click.option(
        "--dataset",
        type=_PATH,
        metavar="PATH",
        help="Training data for the convergence check: a file, or a saved data set.",
    ),
    click.option(
        "--steps",
        type=click.IntRange(parsing.FEWEST_STEPS, parsing.MOST_STEPS),
        metavar="N",
        help="Number of training steps in the convergence check. The default is 40.",
    ),
    click.option(
        "--ds-config",
        "ds_configs",
        type=_PATH,
        multiple=True,
        metavar="FILE",
        help="Check training with this DeepSpeed config file. May be repeated.",
    ),
    click.option(
        "--accelerate-config",
        "accelerate_configs",
        type=_PATH,
        multiple=True,
        metavar="FILE",
        help="Check training with this accelerate config file. May be repeated.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**31),
        default=0,
        metavar="N",
        help="Seed for the random weights and data of the checks.",
    ),
    click.option(
        "--adapt",
        is_flag=True,
        help="Supply names that torch or numpy has removed, so that old releases can be imported.",
    ),
    click.option(
        "--ranks",
        type=click.IntRange(2, parsing.MOST_RANKS),
        metavar="N",
        help="Number of processes for multi-rank cases. The default is 2, 4 or 8, by the GPUs.",
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1, parsing.MOST_JOBS),
        metavar="N",
        help="Number of cases at once on each GPU (1 by default), or on the CPU.",
    ),
    click.option(
        "--config",
        "matrix_file",
        type=_PATH,
        metavar="FILE",
        help="Read this matrix file in place of version_matrix.toml.",
    ),
]

_COMMAND = [
    click.option(
        "--run",
        metavar="CMD",
        help="Run this command in place of the checks. Exit 0 is good, 125 untestable, others bad.",
    ),
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAMES_OR_REGEX",
        help="Judge the --run command by the numbers that it logs, as in: --metric loss,grad_norm",
    ),
    click.option(
        "--tolerance",
        type=parsing.share,
        metavar="SHARE",
        help="Ignore shifts of a metric that are smaller than this. The default is 1%.",
    ),
]

_STACK = [
    click.option(
        "--from",
        "from_path",
        type=_PATH,
        metavar="PATH",
        help="Start from your stack: a requirements or lock file, a project or an environment.",
    ),
    click.option(
        "--with",
        "added",
        type=parsing.requirement,
        multiple=True,
        metavar="REQ",
        help="Add a package to every stack, or hold it at a version. May be repeated.",
    ),
    click.option(
        "--override",
        "overrides",
        type=parsing.requirement,
        multiple=True,
        metavar="REQ",
        help="Like --with, even if other packages require another version.",
    ),
    click.option(
        "--python",
        type=parsing.python,
        metavar="X.Y",
        help="The stack's Python. The default is one that suits the stack's date.",
    ),
    click.option(
        "--host-torch",
        metavar="PYTHON",
        help="Use this interpreter and the torch installed for it, and install only the rest.",
    ),
    click.option(
        "--wheelhouse",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Work offline, from a folder that prefetch has filled.",
    ),
]

_PROBE = [
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        help="Where to run. The default is cuda if there is a GPU.",
    ),
    click.option(
        "--timeout",
        type=parsing.seconds,
        metavar="SECONDS",
        help="Time limit for one case. The default is 300, or 3600 with --run or --model.",
    ),
    click.option(
        "--repeat",
        type=click.IntRange(1, parsing.MOST_REPEATS),
        default=1,
        metavar="N",
        help="For a failure that comes and goes: a stack is bad if any of N runs fails.",
    ),
    click.option("--rerun", is_flag=True, help="Ignore stored results, but keep environments."),
]

_SEARCH = [
    click.option("--commits", is_flag=True, help="After the release, also find the commit."),
    click.option(
        "--repo",
        metavar="URL_OR_PATH",
        help="The repository for --commits. The default is the one that the package names.",
    ),
]

_OUT = click.option(
    "--out",
    type=_PATH,
    default="driftbisect-out",
    show_default=True,
    metavar="DIR",
    help="The folder for reports and logs.",
)

DRY_RUN = click.option(
    "--dry-run", is_flag=True, help="Show the stacks, probes and downloads, and run nothing."
)
NO_BLAME = click.option(
    "--no-blame", is_flag=True, help="Stop at the verdict, without finding the releases behind it."
)
AS_OF = click.option(
    "--as-of",
    type=parsing.moment,
    metavar="DATE",
    help="Take unpinned packages as of this date. The default is that of the newest pin.",
)
PINS = click.argument("pins", nargs=-1, type=parsing.requirement)
PACKAGE = click.argument("package", type=parsing.package)
CELLS = click.argument("names", nargs=-1, metavar="[CELL]...")


def shared_options(command: Command) -> Command:
    """Add the flags that describe a run, and pass them to the command as `options`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> int:
        options = Options(
            stack=_take(StackOptions, given),
            checks=_take(CheckOptions, given),
            command=_take(CommandOptions, given),
            probe=_take(ProbeOptions, given),
            out=given.pop("out"),
        )
        return command(options=options, **given)

    return _with_flags(with_options, [*_CHECKS, *_COMMAND, *_STACK, *_PROBE, _OUT])


def search_options(command: Command) -> Command:
    """Add the flags of a search, and pass them to the command as `search`."""

    @functools.wraps(command)
    def with_search(**given: Any) -> int:
        search = _take(SearchOptions, given)
        return command(search=search, **given)

    return _with_flags(with_search, _SEARCH)


def _take(options_class: Any, given: dict[str, Any]) -> Any:
    """Remove the class's fields from the parsed flags, and build it from them."""
    return options_class(**{f.name: given.pop(f.name) for f in dataclasses.fields(options_class)})


def _with_flags(command: Command, flags: Sequence[Callable[[Command], Command]]) -> Command:
    for flag in reversed(flags):
        command = flag(command)
    return command
