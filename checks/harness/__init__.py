"""What a check imports: cases, traces, tiny models and the plain training loop.

Importing this package or a check needs only the standard library, so cases can be listed before
any environment exists.
"""

import sys

from . import (
    architectures,
    decoding,
    edits,
    failures,
    models,
    ranks,
    settings,
    stack,
    trace,
    training,
)
from .cases import Case, Reads, SavedCase, Skip, grid, pairs
from .libraries.deepspeed import config as ds_config
from .libraries.deepspeed import engines
from .trace import Trace
from .training import Training

# These two lie in libraries/, but are public under short names, also in `from harness.engines`.
sys.modules[f"{__name__}.ds_config"] = ds_config
sys.modules[f"{__name__}.engines"] = engines

__all__ = [
    "Case",
    "Reads",
    "SavedCase",
    "Skip",
    "Trace",
    "Training",
    "architectures",
    "decoding",
    "ds_config",
    "edits",
    "engines",
    "failures",
    "grid",
    "models",
    "pairs",
    "ranks",
    "settings",
    "stack",
    "trace",
    "training",
]
