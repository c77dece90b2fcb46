"""Turns declared options into click's flags, and the parsed flags into `Options`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from driftbisect.commands.typed_paths import TypedPath
from driftbisect.config import executors
from driftbisect.config.matrix_file import RUN_GROUPS
from driftbisect.config.options import DEFAULT_OUT, Options
from driftbisect.model import parsing, stack_files
from driftbisect.model.flags import Option, options_of

Command = Callable[..., int]
Decorator = Callable[[Command], Command]


class Flag(click.Option):
    """A flag that keeps its declaration, for the reference in the docs."""

    def __init__(self, names: Sequence[str], declared: Option) -> None:
        self.declared = declared
        sentences = [declared.help]
        if declared.repeats or declared.joins_files:
            sentences.append("May be repeated.")
        if declared.default_in_words:
            sentences.append(f"The default is {declared.default_in_words}.")
        read = TypedPath(declared.read) if declared.kind is Path else declared.read
        super().__init__(
            names,
            type=None if declared.is_switch else read,
            is_flag=declared.is_switch,
            multiple=declared.repeats or declared.joins_files,
            callback=_joined if declared.joins_files else None,
            # click reads the default as if it were typed.
            default=str(declared.default) if declared.has_default else declared.default,
            metavar=declared.metavar,
            help=" ".join(sentences),
        )


def _joined(_context: click.Context, _flag: click.Parameter, files: Sequence[Path]) -> Path | None:
    return stack_files.join(files) if files else None


def flag(usage: str, help: str, **details: Any) -> Decorator:
    """Declare a flag that is in no group, and reaches the command as an argument of its own.

    The details are the fields of `Option`.
    """
    return _as_decorator(Option(usage, help, **details))


def run_options(*more_groups: type) -> Decorator:
    """Give the command the flags that describe a run, and these groups too, as `options`."""
    return lambda command: takes(options_of(*RUN_GROUPS, *more_groups))(OUT(command))


def takes(declared: Sequence[Option]) -> Decorator:
    """Give the command these flags as `options`, in which all others have their defaults."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**parsed: Any) -> int:
            options = Options(out=parsed.pop("out", DEFAULT_OUT))
            values = {option.name: parsed.pop(option.name) for option in declared}
            with executors.closing():
                return command(options=_filled(options, values), **parsed)

        decorated: Command = with_options
        for option in reversed(declared):
            decorated = _as_decorator(option)(decorated)
        return decorated

    return decorate


def _filled(options: Options, values: dict[str, Any]) -> Options:
    """Put each value into the group that has a field of its name."""
    groups: dict[str, Any] = {
        name: dataclasses.replace(group, **{k: values[k] for k in vars(group) if k in values})
        for name, group in vars(options).items()
        if dataclasses.is_dataclass(group) and not isinstance(group, type)
    }
    return dataclasses.replace(options, **groups)


def _as_decorator(option: Option) -> Decorator:
    names = [*option.flags, option.name] if option.name else option.flags
    return click.option(*names, cls=Flag, declared=option)


OUT = flag(
    "--out DIR",
    "The folder for reports and logs.",
    example="reports",
    default=DEFAULT_OUT,
    read=parsing.path,
    kind=Path,
    see="reports.md",
)
DRY_RUN = flag(
    "--dry-run",
    "Show the releases, stacks, probes and downloads. Run nothing, and write no report.",
    default=False,
)
AS_OF = flag(
    "--as-of DATE",
    "Take unpinned packages as of this date.",
    example="2024-04-17",
    otherwise="the newest pin's release date",
    read=parsing.moment,
)
PINS = click.argument("pins", nargs=-1, type=parsing.pin, metavar="[PIN]...")
PACKAGE = click.argument("package", type=parsing.package)
CELLS = click.argument("names", nargs=-1, metavar="[CELL]...")
