"""The `cache` command: shows the cache, and prunes it."""

from datetime import datetime

from rich.filesize import decimal

from .. import cache, paths
from ..errors import Error
from ..index import WELL_KNOWN
from ..scrub import clean
from ..stacks import name_of
from ..text import count, some


def show_and_prune(limit: int | None) -> int:
    removed = [] if limit is None else cache.prune(limit)
    for entry in reversed(cache.entries()):
        used, size = datetime.fromtimestamp(entry.used), decimal(cache.size(entry.files))
        print(f"{used:%Y-%m-%d %H:%M} {size:>9}  {entry.kind:12}  {clean(_contents(entry))}")
    total = cache.size(cache.files(paths.cache()))
    print(f"{paths.cache()} holds {decimal(total)}, counting shared files once.")
    if removed:
        print(
            f"Removed {count(len(removed), 'folder')}. uv's cache has links to the same files, "
            "so `uv cache clean` frees the space."
        )
    if limit is not None and total > limit:
        raise Error(f"It is still over {decimal(limit)}: the rest is results, or is in use.")
    return 0


def _contents(entry: cache.Entry) -> str:
    main = [pin for pin in entry.pins if name_of(pin) in WELL_KNOWN]
    return some(main or entry.pins or [wheel.name for wheel in entry.folder.glob("*.whl")], 8)
