"""The `cache` command: shows the cache, and prunes it."""

from datetime import datetime

import click
from rich.filesize import decimal

from driftbisect.cache import folders
from driftbisect.commands import flags
from driftbisect.model import parsing
from driftbisect.model.library import well_known
from driftbisect.model.stack import name_of
from driftbisect.util import paths
from driftbisect.util.errors import Error
from driftbisect.util.redact import clean
from driftbisect.util.text import count, some


@click.command()
@flags.flag(
    "--limit SIZE",
    "Shrink the cache to this size. The least recently used goes first.",
    example="20GB",
    read=parsing.size,
    see="commands.md#the-cache",
)
def cache(limit: int | None) -> int:
    """Show what the cache holds. With --limit, also shrink it.

    Stored results are never removed, and neither is anything that a run is using.
    """
    removed = [] if limit is None else folders.prune(limit)
    for entry in reversed(folders.entries()):
        used, size = datetime.fromtimestamp(entry.used), decimal(folders.size(entry.files))
        print(f"{used:%Y-%m-%d %H:%M} {size:>9}  {entry.kind:12}  {clean(_contents(entry))}")
    total = folders.size(folders.files(paths.cache()))
    print(f"{paths.cache()} holds {decimal(total)}, counting shared files once.")
    if removed:
        print(
            f"Removed {count(len(removed), 'folder')}. uv's cache has links to the same files, "
            "so `uv cache clean` frees the space."
        )
    if limit is not None and total > limit:
        raise Error(f"It is still over {decimal(limit)}: the rest is results, or is in use.")
    return 0


def _contents(entry: folders.Entry) -> str:
    main = [pin for pin in entry.pins if name_of(pin) in well_known()]
    return some(main or entry.pins or [wheel.name for wheel in entry.folder.glob("*.whl")], 8)
