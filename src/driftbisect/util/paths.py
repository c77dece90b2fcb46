"""Where the tool keeps its cache, and where its own checks and defaults are."""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package. A checkout has them at its top.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
CHECKS = DATA / "checks"
DS_CONFIGS = DATA / "ds_configs"
MATRIX = DATA / "version_matrix.toml"


def cache() -> Path:
    chosen = os.environ.get("DRIFTBISECT_CACHE") or platformdirs.user_cache_dir("driftbisect")
    return Path(chosen).expanduser().resolve()


def digest(*parts: object) -> str:
    """The name under which the cache keeps whatever these values describe."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:24]
