"""Reads the paths on the command line as people type them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from driftbisect.cache.folders import hold
from driftbisect.model import parsing
from driftbisect.packages.lockfiles.declared import decode
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.util.files import write_atomically

MOST_PIPED_BYTES = 20_000_000


class TypedPath(click.Path):
    """Like click.Path, but refuses an empty path, expands `~`, and copies what a pipe gives."""

    def __init__(self, read: Callable[[str], Path] = parsing.path) -> None:
        super().__init__(path_type=Path)
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            path = self._read(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return super().convert(rereadable(path), param, ctx)


def rereadable(path: Path) -> Path:
    """Return the path or, for a pipe such as `<(pip freeze)`, that of a copy in the cache.

    A pipe can be read only once. A run reads its files often, and reproduce commands name them.
    """
    try:
        if not path.is_fifo():
            return path
        with path.open("rb") as pipe:
            content = pipe.read(MOST_PIPED_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot use {path}: {error.strerror}.") from None
    if len(content) > MOST_PIPED_BYTES:
        raise UsageError(f"The pipe {path} gives over 20 MB. Save that to a file first.")

    folder = paths.cache() / "piped" / paths.digest(content)
    hold(folder)
    folder.mkdir(mode=0o700, exist_ok=True)
    write_atomically(folder / path.name, decode(content))
    return folder / path.name
