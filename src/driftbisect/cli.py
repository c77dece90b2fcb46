"""The `driftbisect` command: gathers the subcommands, and turns errors into exit codes."""

import signal
import sys
import traceback

import click

from driftbisect.commands.audit import audit
from driftbisect.commands.bisect import bisect
from driftbisect.commands.blame import blame
from driftbisect.commands.cache import cache
from driftbisect.commands.check import check
from driftbisect.commands.compare import compare
from driftbisect.commands.init import init
from driftbisect.commands.list_cases import list_cases
from driftbisect.commands.matrix import matrix
from driftbisect.commands.prefetch import prefetch
from driftbisect.commands.scan import scan
from driftbisect.commands.watch import watch
from driftbisect.util import shell, streams
from driftbisect.util.errors import Error
from driftbisect.util.redact import clean


@click.group(
    commands=[
        audit,
        bisect,
        blame,
        cache,
        check,
        compare,
        init,
        list_cases,
        matrix,
        prefetch,
        scan,
        watch,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="driftbisect")
def driftbisect() -> None:
    """Find the release that changed your numbers.

    Exit codes: 0 answered, 1 a failure or a known bug, 2 bad usage or input, 3 no answer.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its code. No error gets past this function."""
    streams.guard()
    # Before parsing, since a message about bad usage may quote an argument.
    for argument in sys.argv[1:] if arguments is None else arguments:
        shell.remember_secrets(argument.removeprefix("--run="))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        code = driftbisect(arguments, prog_name="driftbisect", standalone_mode=False)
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
