"""What the user chose for the whole run. They are set before any check is read."""

from __future__ import annotations

from typing import Any

# How many ranks are many.
RANKS = 2
SEED = 0
ADAPT = False
# Where compiled ops are kept.
OPS = ""
# The folder of the user's own model, and the number of layers to shrink it to.
MODEL: str | None = None
LAYERS: int | None = None
# For whole training runs: the user's data set, their length, and named Trainer arguments to try.
DATASET: str | None = None
STEPS = 40
AXES: dict[str, dict[str, Any]] = {}
# The contents of DeepSpeed's and accelerate's files, by file name.
DS_CONFIGS: dict[str, Any] = {}
ACCELERATE_CONFIGS: dict[str, Any] = {}


def take(given: dict[str, Any]) -> None:
    globals().update({name.upper(): value for name, value in given.items()})
