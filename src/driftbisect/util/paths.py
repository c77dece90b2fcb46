"""Where the tool keeps its cache, and where its own checks and defaults are."""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

from driftbisect.util.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
# The bundled checks and defaults lie inside the package in a wheel, and at the top of a checkout.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
CHECKS = DATA / "checks"
KNOWN_BUGS = DATA / "known_bugs.toml"
MATRIX = DATA / "version_matrix.toml"


def cache() -> Path:
    """Return the folder that holds environments and results between runs."""
    chosen = os.environ.get("DRIFTBISECT_CACHE") or platformdirs.user_cache_dir("driftbisect")
    folder = Path(chosen).expanduser().resolve()
    if os.pathsep in str(folder):
        raise UsageError(
            f"The cache {folder} has a colon in its path, so its Pythons cannot be put on PATH. "
            "Set DRIFTBISECT_CACHE to another folder."
        )
    return folder


def digest(*parts: object) -> str:
    """Return a short hash of the values, for use as a key or a file name in the cache."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:24]
