"""What a check imports: cases, traces, tiny models and the plain training loop.

Importing this package or a check needs only the standard library, so cases can be listed before
any environment exists.
"""

from . import (
    architectures,
    decoding,
    ds_config,
    edits,
    engines,
    failures,
    models,
    ranks,
    settings,
    stack,
    tensor_bytes,
    trace,
    training,
)
from .cases import Case, Reads, SavedCase, Skip, grid, pairs
from .titles import Title
from .trace import Trace
from .training import Training

__all__ = [
    "Case",
    "Reads",
    "SavedCase",
    "Skip",
    "Title",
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
    "tensor_bytes",
    "trace",
    "training",
]
