"""The flags that several commands take."""

from collections.abc import Callable
from pathlib import Path

import click

from . import arguments

_SHARED = [
    click.option(
        "-k", "--keywords", "expression", metavar="EXPR", help="Select cases, as pytest does."
    ),
    click.option(
        "--suite",
        type=click.Choice(["quick", "full"]),
        help="The default is quick, or full with -k.",
    ),
    click.option(
        "--run",
        metavar="CMD",
        help="Your command in place of the checks: 0 is good, 125 untestable, the rest bad.",
    ),
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAMES_OR_REGEX",
        help="Judge that command by what it logs, as in: --metric loss,grad_norm",
    ),
    click.option(
        "--tolerance",
        type=arguments.share,
        metavar="SHARE",
        help="The least shift of a metric that counts. The default is 1%.",
    ),
    click.option(
        "--from",
        "origin",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Start from your stack: a requirements or lock file, a project or an environment.",
    ),
    click.option("--model", metavar="NAME_OR_DIR", help="Your model in place of the tiny ones."),
    click.option(
        "--layers",
        type=click.IntRange(1),
        metavar="N",
        help="Shrink that model to N layers, with random weights.",
    ),
    click.option(
        "--dataset",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Your data for the convergence check: a file, or a saved data set.",
    ),
    click.option(
        "--steps",
        type=click.IntRange(arguments.FEWEST_STEPS, arguments.MOST_STEPS),
        metavar="N",
        help="The length of its runs. The default is 40.",
    ),
    click.option(
        "--ds-config",
        "ds_configs",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="FILE",
        help="Check this DeepSpeed file. May be repeated.",
    ),
    click.option(
        "--accelerate-config",
        "accelerate_configs",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="FILE",
        help="Check this accelerate YAML file. May be repeated.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**31),
        default=0,
        metavar="N",
        help="Other weights and data for the checks.",
    ),
    click.option(
        "--with",
        "added",
        type=arguments.requirement,
        multiple=True,
        metavar="REQ",
        help="Add or hold a requirement. May be repeated.",
    ),
    click.option(
        "--override",
        "overrides",
        type=arguments.requirement,
        multiple=True,
        metavar="REQ",
        help="Like --with, but overrules what other packages require.",
    ),
    click.option("--python", type=arguments.python, metavar="X.Y", help="The stack's Python."),
    click.option(
        "--host-torch", metavar="PYTHON", help="Use this Python and its torch, and vary the rest."
    ),
    click.option(
        "--wheelhouse",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Work offline, from a folder that prefetch has filled.",
    ),
    click.option(
        "--adapt", is_flag=True, help="Help old releases run on a stack that they never supported."
    ),
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        help="The default is cuda if there is a GPU.",
    ),
    click.option(
        "--ranks",
        type=click.IntRange(2, arguments.MOST_RANKS),
        metavar="N",
        help="How many ranks are many. The default is 2, 4 or 8, by the number of GPUs.",
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1, arguments.MOST_JOBS),
        metavar="N",
        help="Cases at once on each GPU, or on the CPU. The default is 1 on a GPU.",
    ),
    click.option(
        "--timeout",
        type=arguments.seconds,
        metavar="SECONDS",
        help="The limit for one case. The default is 300, or 3600 with --run or --model.",
    ),
    click.option(
        "--config",
        "matrix_file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Another version_matrix.toml.",
    ),
    click.option(
        "--repeat",
        type=click.IntRange(1, arguments.MOST_REPEATS),
        default=1,
        metavar="N",
        help="For a failure that comes and goes: a stack is bad if any of N runs fails.",
    ),
    click.option("--rerun", is_flag=True, help="Ignore stored results, but keep environments."),
    click.option(
        "--out",
        type=click.Path(path_type=Path),
        default="driftbisect-out",
        show_default=True,
        metavar="DIR",
        help="Where reports and logs go.",
    ),
]
DRY_RUN = click.option(
    "--dry-run", is_flag=True, help="Show the stacks, probes and downloads, and run nothing."
)
_TO_THE_COMMIT = [
    click.option("--commits", is_flag=True, help="Go on from the release to the commit."),
    click.option(
        "--repo",
        metavar="URL_OR_PATH",
        help="The repository for --commits. The default is the one that the package names.",
    ),
]


def shared_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def search_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed([*_TO_THE_COMMIT, DRY_RUN, *_SHARED]):
        command = option(command)
    return command
