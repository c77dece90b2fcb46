"""The command line."""

import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from . import arguments, cells, config, prefetcher
from .commands import prefetch
from .commands.bisect import bisect
from .commands.blame import blame
from .commands.cache import show_and_prune
from .commands.check import check
from .commands.matrix import matrix
from .commands.scan import scan
from .commands.watch import watch
from .errors import Error, UsageError
from .flags import DRY_RUN, search_options, shared_options
from .lab import Lab
from .options import Options
from .runs import run
from .scrub import clean
from .watching.announcer import Announcer
from .wheelhouse import Wheelhouse


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="driftbisect")
def driftbisect() -> None:
    """Find the release that changed your numbers.

    Exit codes: 0 answered, 1 a case failed, 2 bad usage or input, 3 no answer.
    """


_PINS = click.argument("pins", nargs=-1, type=arguments.requirement)
_CELLS = click.argument("names", nargs=-1, metavar="[CELL]...")
_PACKAGE = click.argument("package", type=arguments.package)
_AS_OF = click.option(
    "--as-of",
    type=arguments.moment,
    metavar="DATE",
    help="The date of unpinned packages. The default is that of the newest pin.",
)


@driftbisect.command("check")
@_PINS
@_AS_OF
@DRY_RUN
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
    return run("check", options, lambda lab: check(lab, work, pins, as_of, known))


@driftbisect.command("list")
@shared_options
def list_command(matrix_file: Path | None, **given: Any) -> int:
    """Show the cases and the packages that they need. Builds no environment."""
    options = Options(**given)
    if not (options.suite or options.ds_configs or options.accelerate_configs):
        options = replace(options, suite="full")
    needs = options.work(config.load(matrix_file)).needs
    width = max(map(len, needs))
    for case, packages in needs.items():
        print(f"{case:{width}}  {' '.join(packages)}")
    return 0


@driftbisect.command("matrix")
@_CELLS
@DRY_RUN
@shared_options
def matrix_command(names: tuple[str, ...], matrix_file: Path | None, **given: Any) -> int:
    """Run the cells of version_matrix.toml."""
    options, settings = Options(**given), config.load(matrix_file)
    chosen = cells.select(settings.cells, names)
    return run("matrix", options, lambda lab: matrix(lab, settings, chosen))


@driftbisect.command("bisect")
@_PACKAGE
@click.argument("a")
@click.argument("b")
@search_options
def bisect_command(package: str, a: str, b: str, matrix_file: Path | None, **given: Any) -> int:
    """Find the releases between A and B at which results change."""
    options = Options(**given)
    work = options.work(config.load(matrix_file))
    return run("bisect", options, lambda lab: bisect(lab, work, package, a, b))


@driftbisect.command("scan")
@_PACKAGE
@click.argument("a")
@click.argument("b")
@search_options
def scan_command(package: str, a: str, b: str, matrix_file: Path | None, **given: Any) -> int:
    """Run every release from A to B, and show where each case is good and bad."""
    options = Options(**given)
    work = options.work(config.load(matrix_file))
    return run("scan", options, lambda lab: scan(lab, work, package, a, b))


@driftbisect.command("blame")
@click.argument("good")
@click.argument("bad")
@search_options
def blame_command(good: str, bad: str, matrix_file: Path | None, **given: Any) -> int:
    """Find the package, then the release. GOOD and BAD are requirements or lock files, or dates."""
    options, ends = Options(**given), (arguments.file_or_date(good), arguments.file_or_date(bad))
    if good == bad:
        raise UsageError(f"GOOD and BAD are both {good}, so nothing can be blamed.")
    options = replace(options, compared=tuple(end for end in ends if isinstance(end, Path)))
    if options.run and not (options.extra or options.origin) and len(options.compared) < 2:
        raise UsageError(
            "A date names no packages. Add those that --run needs, with --with or --from."
        )
    work = options.work(config.load(matrix_file))
    return run("blame", options, lambda lab: blame(lab, work, (good, bad), ends))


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
        lambda lab: watch(lab, settings, announcer, names, state, as_of, dry_run),
    )


@driftbisect.command("cache")
@click.option(
    "--limit",
    type=arguments.size,
    metavar="SIZE",
    help="Remove what has gone unused longest until it fits, as in: --limit 20GB",
)
def cache_command(limit: int | None) -> int:
    """Show the cache, and prune it. Results and what a run is using always stay."""
    return show_and_prune(limit)


@driftbisect.group("prefetch")
def prefetch_group() -> None:
    """Fill a --wheelhouse for a runner with no network: prefetch bisect deepspeed 0.12.4 0.14.1"""


@prefetch_group.command("check")
@_PINS
@_AS_OF
@shared_options
def prefetch_check(
    pins: tuple[str, ...], as_of: datetime | None, matrix_file: Path | None, **given: Any
) -> int:
    """Fetch one stack."""
    cell = config.Cell().model_copy(update={"pins": list(pins), "as_of": as_of})
    settings, chosen = config.load(matrix_file), {" ".join(pins) or "the newest stack": cell}
    return _prefetch(given, lambda lab, house: prefetch.for_cells(lab, house, settings, chosen))


@prefetch_group.command("matrix")
@_CELLS
@shared_options
def prefetch_matrix(names: tuple[str, ...], matrix_file: Path | None, **given: Any) -> int:
    """Fetch the stacks of cells."""
    settings = config.load(matrix_file)
    chosen = cells.select(settings.cells, names)
    return _prefetch(given, lambda lab, house: prefetch.for_cells(lab, house, settings, chosen))


@prefetch_group.command("bisect")
@_PACKAGE
@click.argument("ends", nargs=2, metavar="A B")
@click.option(
    "--most", type=click.IntRange(2), metavar="N", help="Fetch only N evenly spaced releases."
)
@shared_options
def prefetch_bisect(
    package: str, ends: tuple[str, str], most: int | None, matrix_file: Path | None, **given: Any
) -> int:
    """Fetch the releases from A to B."""
    settings = config.load(matrix_file)

    def steps(lab: Lab, house: Wheelhouse) -> int:
        return prefetch.for_bisect(lab, house, lab.options.work(settings), package, ends, most)

    return _prefetch(given, steps)


def _prefetch(given: dict[str, Any], steps: Callable[[Lab, Wheelhouse], int]) -> int:
    """Takes the runner's options, but is online and need not have its GPU."""
    folder = given.pop("wheelhouse")
    if folder is None:
        raise UsageError("prefetch needs a folder to fill: add --wheelhouse DIR.")
    options = replace(Options(**given), device="cpu")
    return run("prefetch", options, lambda lab: steps(lab, prefetcher.open_or_create(lab, folder)))


def main(words: list[str] | None = None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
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
