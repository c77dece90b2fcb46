"""The `driftbisect` command: gathers the subcommands, and turns errors into exit codes."""

import gc
import importlib
import signal
import sys
import traceback
from collections.abc import Iterable

import click

from driftbisect.util import shell, streams
from driftbisect.util.errors import Error
from driftbisect.util.redact import clean

# The modules of commands/ that define a command, in a function of the module's name.
MODULES = (
    *("audit", "bisect", "blame", "cache", "check", "compare"),
    *("init", "list_cases", "matrix", "prefetch", "scan", "watch"),
)


class _LazyGroup(click.Group):
    """Imports only the command that is run, so that `audit` answers within a second."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._import(MODULES)
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Any other name takes all of them, so that click can find it or suggest one.
        self._import([cmd_name] if cmd_name in MODULES else MODULES)
        return super().get_command(ctx, cmd_name)

    def _import(self, modules: Iterable[str]) -> None:
        for name in modules:
            self.add_command(getattr(importlib.import_module(f"driftbisect.commands.{name}"), name))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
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
    gc.freeze()  # otherwise Python spends a tenth of a second on its objects before it exits
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    prefix = "" if message.startswith("Usage:") else "error: "
    print(prefix + clean(message), file=sys.stderr)
    return code
