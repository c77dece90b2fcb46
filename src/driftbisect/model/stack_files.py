"""Spells the files that together are one stack as one path: pyproject.toml[train] + gpu.txt."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

PLUS = " + "
_EXTRAS = re.compile(r"\[[\w\s,.-]*\]$")


def join(files: Iterable[Path | str]) -> Path:
    return Path(PLUS.join(map(str, files)))


def split(path: Path | str) -> list[str]:
    """Return each file with its extras. A name that exists may have a plus of its own."""
    pieces, files = str(path).split(PLUS), []
    while pieces:
        names = [PLUS.join(pieces[:length]) for length in range(len(pieces), 0, -1)]
        existing = (n for n in names if os.path.exists(_EXTRAS.sub("", n)))  # noqa: PTH110
        name = next(existing, names[-1])
        files.append(name)
        del pieces[: name.count(PLUS) + 1]
    return files
