"""Reads the files in which people record their stacks. Their contents tell the format."""

import json
import re
from pathlib import Path

import tomli

from ..errors import UsageError
from . import locks, requirements
from .listing import Listing

__all__ = ["Listing", "read"]

MOST_BYTES = 20_000_000
_LOCK = re.compile(r"^\s*\[\[packages?\]\]", re.M)


def read(file: Path, python: str) -> Listing:
    """What the file installs on this machine, with that Python."""
    listing, text = Listing(python), _text(file)
    try:
        if _LOCK.search(text):
            locks.read(tomli.loads(text), listing)
        else:
            requirements.read(file, _text, listing)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file} is no uv, poetry or pylock file that can be read: {error!r}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    if not listing.requirements:
        raise UsageError(f"{file} lists no package from an index.")
    return listing


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a lock file.")
        data = file.read_bytes()
        # PowerShell saves `pip freeze` as UTF-16.
        return data.decode(json.detect_encoding(data), errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
