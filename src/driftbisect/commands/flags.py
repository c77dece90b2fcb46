"""The flags that several commands take, in one group for each class of options."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from driftbisect.commands.typed_paths import TypedPath
from driftbisect.config import executors
from driftbisect.config.options import Options
from driftbisect.investigation.options import SearchOptions
from driftbisect.model import parsing
from driftbisect.probes.options import ProbeOptions
from driftbisect.stacks.options import StackOptions
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.command.options import CommandOptions

Command = Callable[..., int]

_PATH = TypedPath(path_type=Path)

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
        help="Training data for the convergence check: a file, or a folder from save_to_disk().",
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
        help="Put back names that torch or numpy has removed, so that old releases still import.",
    ),
    click.option(
        "--ranks",
        type=click.IntRange(1, parsing.MOST_RANKS),
        metavar="N",
        help="Number of processes for multi-rank cases. The default is 2, or 4 or 8 if there are "
        "that many GPUs.",
    ),
    click.option(
        "--nodes",
        type=click.IntRange(1, parsing.MOST_RANKS),
        metavar="N",
        help="With --slurm, spread each case's ranks over N nodes.",
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1, parsing.MOST_JOBS),
        metavar="N",
        help="Number of cases to run at once, on each GPU or on the CPU. The default is as "
        "many as the cores and the free memory allow.",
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
        help="Run this shell command in place of the checks. Its exit code is the verdict: 0 is "
        "good, 125 means that the stack cannot be tested, and any other is bad.",
    ),
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAMES_OR_REGEX",
        help="Judge the --run command by the numbers that it logs, as in: --metric loss,grad_norm",
    ),
    click.option(
        "--trace",
        is_flag=True,
        help="Judge the --run command by the tensors of its first steps, and say where two runs "
        "part. The command is then stopped.",
    ),
    click.option(
        "--tolerance",
        type=parsing.share,
        metavar="SHARE",
        help="Ignore shifts of a metric below this share, such as 0.05 or 5%. The default is 1%.",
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
        help="Like --with, but overrule packages that require another version.",
    ),
    click.option(
        "--python",
        type=parsing.python,
        metavar="X.Y",
        help="The Python version to test on. The default is one that suits the stack's date.",
    ),
    click.option(
        "--host-torch",
        metavar="PYTHON",
        help="Use this interpreter and the torch installed for it, and install only the rest.",
    ),
    click.option(
        "--wheelhouse",
        type=TypedPath(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Install offline, from a folder that `driftbisect prefetch` has filled.",
    ),
]

_PROBE = [
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"], case_sensitive=False),
        help="Where to run. The default is cuda if there is a GPU.",
    ),
    click.option(
        "--slurm",
        metavar="OPTIONS",
        help="Run probes as Slurm jobs, with these options of sbatch, as in: --slurm '-p gpu -G 2'",
    ),
    click.option(
        "--parallel",
        type=click.IntRange(1, parsing.MOST_JOBS),
        metavar="N",
        help="Let a search run up to N probes at once. The default is 1 with --run or --slurm, and "
        "otherwise as many as fit.",
    ),
    click.option(
        "--timeout",
        type=parsing.seconds,
        metavar="SECONDS",
        help="Time limit for one case, such as 90 or 5m. The default is 5m, or 1h with --run or "
        "--model.",
    ),
    click.option(
        "--repeat",
        type=click.IntRange(1, parsing.MOST_REPEATS),
        default=1,
        metavar="N",
        help="Run each case up to N times, and count it as failed if any run fails. Use this for "
        "a failure that comes and goes.",
    ),
    click.option("--rerun", is_flag=True, help="Run everything again, and ignore stored results."),
]

_SEARCH = [
    click.option("--commits", is_flag=True, help="In each release found, also find the commit."),
    click.option(
        "--repo",
        metavar="URL_OR_PATH",
        help="The git repository for --commits. The default is the one in the package's metadata.",
    ),
]

OUT = click.option(
    "--out",
    type=_PATH,
    default="driftbisect-out",
    show_default=True,
    metavar="DIR",
    help="The folder for reports and logs.",
)

DRY_RUN = click.option(
    "--dry-run", is_flag=True, help="Show what would be downloaded and run, and run nothing."
)
NO_BLAME = click.option(
    "--no-blame", is_flag=True, help="Report the differences, without searching for their cause."
)
AS_OF = click.option(
    "--as-of",
    type=parsing.moment,
    metavar="DATE",
    help="Take unpinned packages as of this date. The default is the newest pin's release date.",
)
PINS = click.argument("pins", nargs=-1, type=parsing.pin)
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
        with executors.closing():
            return command(options=options, **given)

    return _with_flags(with_options, [*_CHECKS, *_COMMAND, *_STACK, *_PROBE, OUT])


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
