"""Has fsspec take the links in a job's copy of its folder for the files that they stand for.

It lists a link as neither a file nor a folder, and `datasets` then leaves that data out in silence.
`workloads/command/private_copy.py` makes the links.
"""

# ruff: noqa: PTH112, PTH114, PTH115, PTH202
from __future__ import annotations

import os
from typing import Any

from .patching import Function, wrap_on_import


def watch() -> None:
    wrap_on_import("fsspec.implementations.local", "LocalFileSystem.info", _info)


def _info(usual: Function, *arguments: Any, **options: Any) -> Any:
    info = usual(*arguments, **options)
    if info.get("islink"):
        original = os.readlink(info["name"])
        # The copy's path ends in that of the original, which may be a link of the user's own.
        if (
            info["name"].endswith(original)
            and original.startswith("/")
            and not os.path.islink(original)
        ):
            kind = "directory" if os.path.isdir(original) else "file"
            info.update(type=kind, islink=False, size=os.path.getsize(original))
    return info
