"""Lends the job what the checks shrink models and adapt DeepSpeed with: `checks/harness`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

# The job may have a package called `harness` of its own.
_NAME = "_driftbisect_harness"


def module(name: str) -> Any:
    """Import a module of the harness, without putting anything on sys.path."""
    if _NAME not in sys.modules:
        spec = importlib.util.spec_from_file_location(_NAME, os.environ["DRIFTBISECT_HARNESS"])
        assert spec and spec.loader
        sys.modules[_NAME] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_NAME])
    return importlib.import_module(f"{_NAME}.{name}")
