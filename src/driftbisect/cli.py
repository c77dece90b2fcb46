"""The command line."""

import signal
import sys
import traceback
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from . import arguments, cells, config
from .commands.bisect import bisect
from .commands.check import check
from .commands.matrix import matrix
from .commands.watch import watch
from .errors import Error
from .options import Options
from .runs import run
from .text import clean
from .watching.announcer import Announcer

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
        "--with",
        "extra",
        type=arguments.requirement,
        multiple=True,
        metavar="REQ",
        help="Add or hold a requirement. May be repeated.",
    ),
    click.option("--python", type=arguments.python, metavar="X.Y", help="The stack's Python."),
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        help="The default is cuda if there is a GPU.",
    ),
    click.option(
        "--timeout",
        type=arguments.seconds,
        metavar="SECONDS",
        help="The limit for one case. The default is 300, or 3600 with --run.",
    ),
    click.option(
        "--config",
        "matrix_file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Another version_matrix.toml.",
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


def shared_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="driftbisect")
def driftbisect() -> None:
    """Find the release that changed your numbers.

    Exit codes: 0 answered, 1 a case failed, 2 bad usage or input, 3 no answer.
    """


@driftbisect.command("check")
@click.argument("pins", nargs=-1, type=arguments.requirement)
@click.option(
    "--as-of",
    type=arguments.moment,
    metavar="DATE",
    help="The date of unpinned packages. The default is that of the newest pin.",
)
@shared_options
def check_command(
    pins: tuple[str, ...], as_of: datetime | None, matrix_file: Path | None, **given: Any
) -> int:
    """Run cases on one stack, as in: check deepspeed==0.14.1"""
    options = Options(**given)
    settings = config.load(matrix_file)
    work = options.work(settings)
    # The bundled list is for the bundled cells: nobody here has said that they expect those bugs.
    known = settings.known_failures if config.find(matrix_file) else []
    return run("check", options, lambda lab: check(lab, work, options, pins, as_of, known))


@driftbisect.command("matrix")
@click.argument("names", nargs=-1, metavar="[CELL]...")
@shared_options
def matrix_command(names: tuple[str, ...], matrix_file: Path | None, **given: Any) -> int:
    """Run the cells of version_matrix.toml."""
    options, settings = Options(**given), config.load(matrix_file)
    chosen = cells.select(settings.cells, names)
    return run("matrix", options, lambda lab: matrix(lab, settings, options, chosen))


@driftbisect.command("bisect")
@click.argument("package", type=arguments.package)
@click.argument("a")
@click.argument("b")
@shared_options
def bisect_command(package: str, a: str, b: str, matrix_file: Path | None, **given: Any) -> int:
    """Find the releases between A and B at which results change."""
    options = Options(**given)
    work = options.work(config.load(matrix_file))
    return run("bisect", options, lambda lab: bisect(lab, work, options, package, a, b))


@driftbisect.command("watch")
@click.argument("packages", nargs=-1, type=arguments.package)
@click.option(
    "--state",
    type=click.Path(dir_okay=False, path_type=Path),
    default="driftbisect-watch.json",
    show_default=True,
    metavar="FILE",
    help="What has been seen so far.",
)
@click.option("--as-of", type=arguments.moment, metavar="DATE", help="Ignore later releases.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and keep the state as is.")
@shared_options
def watch_command(
    packages: tuple[str, ...],
    state: Path,
    as_of: datetime | None,
    dry_run: bool,
    matrix_file: Path | None,
    **given: Any,
) -> int:
    """Check releases not yet seen, and bisect what got worse.

    Keeps issues if GITHUB_TOKEN and GITHUB_REPOSITORY are set, and posts to SLACK_WEBHOOK_URL and
    TEAMS_WEBHOOK_URL.
    """
    settings, announcer = config.load(matrix_file), Announcer.from_environment()
    options, names = Options(**given).over(settings.watch), packages or settings.watch.packages
    return run(
        "watch",
        options,
        lambda lab: watch(lab, settings, options, announcer, names, state, as_of, dry_run),
    )


def main(words: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = driftbisect(words, prog_name="driftbisect", standalone_mode=False)
    except click.ClickException as error:
        code = _fail(error.format_message(), error.exit_code)
    except Error as error:
        code = _fail(str(error), error.exit_code)
    except (click.Abort, OSError) as error:
        code = _fail(str(error) or "Interrupted.", Error.exit_code)
    except Exception:
        # Python's own exit code for this, 1, would say that a case failed.
        code = _fail(f"This is a bug in driftbisect.\n{traceback.format_exc()}", Error.exit_code)
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    prefix = "" if message.startswith("Usage:") else "error: "
    print(prefix + clean(message), file=sys.stderr)
    return code
