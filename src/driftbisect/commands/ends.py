"""Reads the two ends that `compare` and `blame` are given: files, dates or REV:PATH."""

import os
import re
from pathlib import Path

from driftbisect.commands.typed_paths import rereadable
from driftbisect.config.options import Options
from driftbisect.model import parsing
from driftbisect.packages import revisions
from driftbisect.stacks.ends import End
from driftbisect.util.errors import UsageError

# The path may end in extras, as in main:uv.lock[cuda].
_AT_REVISION = re.compile(r"(?P<revision>[^:]+):(?P<path>.+?)(?P<extras>\[[\w\s,.-]*\])?")


def read_ends(old: str, new: str, options: Options) -> tuple[End, End]:
    ends = read_end(old), read_end(new)
    has_date = not all(isinstance(end.source, Path) for end in ends)
    if has_date and options.command.run and not (options.stack.extra or options.stack.from_path):
        raise UsageError(
            "A date names no packages. Add those that --run needs, with --with or --from."
        )
    return ends


def ends_since(revision: str, lock_file: str) -> tuple[End, End]:
    """Return the lock file as it was at the revision, and as it is in the work tree."""
    path = os.path.relpath(lock_file)
    short = revision[:9] if re.fullmatch(r"[0-9a-f]{40}", revision) else revision
    old = read_end(f"{revision}:./{path}")
    return End(f"{short}:{path}", old.source), End(path, Path(path))


def read_end(typed: str) -> End:
    source, match = parsing.file_or_date(typed), _AT_REVISION.fullmatch(typed)
    if not isinstance(source, Path):
        return End(typed, source)
    source = rereadable(source)
    if match and not source.exists():
        try:
            copy = revisions.file_at(match["revision"], match["path"])
        except UsageError as error:
            raise UsageError(f"Cannot read {typed}. {error}") from None
        source = Path(f"{copy}{match['extras'] or ''}")
    return End(typed, source)
