"""Reads the stacks that are typed as arguments: files, dates or REV:PATH."""

import os
import re
from datetime import datetime, timezone
from pathlib import Path

from driftbisect.commands.typed_paths import rereadable
from driftbisect.config.options import Options
from driftbisect.model import parsing, stack_files
from driftbisect.model.stack_files import PLUS
from driftbisect.packages import checkouts
from driftbisect.packages.lockfiles.declared import split_extras
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import UsageError

# The path may end in extras, as in main:uv.lock[cuda].
_AT_REVISION = re.compile(r"(?P<revision>[^:]+):(?P<path>.+?)(?P<extras>\[[\w\s,.-]*\])?")


def read_stacks(old: str, new: str, options: Options) -> tuple[StackSource, StackSource]:
    sources = read_stack(old), read_stack(new)
    has_date = not all(isinstance(source.origin, Path) for source in sources)
    if has_date and options.command.run and not (options.stack.extra or options.stack.from_path):
        raise UsageError(
            "A date names no packages. Add those that the job needs, with --with or --from."
        )
    return sources


def stacks_since(revision: str, files: str) -> tuple[StackSource, StackSource]:
    """Return the files of a stack as they were at the revision, and as they are in the work tree.

    A file that has been added since is no part of the old stack.
    """
    paths = [os.path.relpath(file) for file in stack_files.split(files)]
    earlier = [path for path in paths if checkouts.has(revision, f"./{split_extras(path)[0]}")]
    old = read_stack(f"{revision}:" + PLUS.join(f"./{path}" for path in earlier or paths))
    short = revision[:9] if re.fullmatch(r"[0-9a-f]{40}", revision) else revision
    new = stack_files.join(paths)
    return StackSource(f"{short}:{PLUS.join(earlier)}", old.origin), StackSource(str(new), new)


def stacks_then_and_now(
    time: datetime, revision: str, files: str
) -> tuple[StackSource, StackSource]:
    """Return what the revision's files installed at that time, and what today's install now."""
    old, new = stacks_since(revision, files)
    return (
        StackSource(f"{old.name} as of {time:%Y-%m-%d}", old.origin, time),
        StackSource(f"{new.name} as of now", new.origin, datetime.now(timezone.utc)),
    )


def read_stack(typed: str) -> StackSource:
    """Read a date or files. Each file that names no revision has that of the one before it."""
    origin = parsing.file_or_date(typed)
    if not isinstance(origin, Path):
        return StackSource(typed, origin)
    files, revision = [], None
    for part in stack_files.split(typed):
        file = rereadable(parsing.path(part))
        if not _AT_REVISION.fullmatch(part) and revision:
            part, file = f"{revision}:{part}", Path(f"{revision}:{part}")
        if (match := _AT_REVISION.fullmatch(part)) and not file.exists():
            revision = match["revision"]
            try:
                file = Path(f"{checkouts.file_at(revision, match['path'])}{match['extras'] or ''}")
            except UsageError as error:
                raise UsageError(f"Cannot read {part}. {error}") from None
        files.append(file)
    return StackSource(typed, stack_files.join(files))
