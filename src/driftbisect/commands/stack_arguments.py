"""Reads the stacks that are typed as arguments: files, dates or REV:PATH."""

import os
import re
from pathlib import Path

from driftbisect.commands.typed_paths import rereadable
from driftbisect.config.options import Options
from driftbisect.model import parsing
from driftbisect.packages import checkouts
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import UsageError

# The path may source in extras, as in main:uv.lock[cuda].
_AT_REVISION = re.compile(r"(?P<revision>[^:]+):(?P<path>.+?)(?P<extras>\[[\w\s,.-]*\])?")


def read_stacks(old: str, new: str, options: Options) -> tuple[StackSource, StackSource]:
    sources = read_stack(old), read_stack(new)
    has_date = not all(isinstance(source.origin, Path) for source in sources)
    if has_date and options.command.run and not (options.stack.extra or options.stack.from_path):
        raise UsageError(
            "A date names no packages. Add those that the job needs, with --with or --from."
        )
    return sources


def stacks_since(revision: str, lock_file: str) -> tuple[StackSource, StackSource]:
    """Return the lock file as it was at the revision, and as it is in the work tree."""
    path = os.path.relpath(lock_file)
    short = revision[:9] if re.fullmatch(r"[0-9a-f]{40}", revision) else revision
    old = read_stack(f"{revision}:./{path}")
    return StackSource(f"{short}:{path}", old.origin), StackSource(path, Path(path))


def read_stack(typed: str) -> StackSource:
    origin, match = parsing.file_or_date(typed), _AT_REVISION.fullmatch(typed)
    if not isinstance(origin, Path):
        return StackSource(typed, origin)
    origin = rereadable(origin)
    if match and not origin.exists():
        try:
            copy = checkouts.file_at(match["revision"], match["path"])
        except UsageError as error:
            raise UsageError(f"Cannot read {typed}. {error}") from None
        origin = Path(f"{copy}{match['extras'] or ''}")
    return StackSource(typed, origin)
