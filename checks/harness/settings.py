"""Holds the user's settings for the whole run. They are set before any check is imported."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

# The number of processes for multi-rank cases.
RANKS = 2
# The number of nodes over which they are spread.
NODES = 1
SEED = 0
# Whether --adapt was given, which lets an old release run on a stack that it never supported.
ADAPT = False
# The folder where compiled ops are kept.
OPS = ""
# In a search, a digest of each package that varies, and a folder that probes share if they differ
# only in those.
VARIED: dict[str, str] = {}
SHARED = ""
# The folder of the user's own model, and the number of layers to shrink it to.
MODEL: str | None = None
LAYERS: int | None = None
# Whether that model is shrunk in width too, to as few layers as show each kind that it has.
TINY = False
# For whole training runs: the user's data set, the number of steps, and named sets of
# TrainingArguments to try.
DATASET: str | None = None
STEPS = 40
AXES: dict[str, dict[str, Any]] = {}
# The folders with the user's own checks.
FOLDERS: list[str] = []
# For each library, what it has read from its config files, by their labels in case ids.
CONFIGS: dict[str, dict[str, Any]] = defaultdict(dict)
DS_CONFIGS = CONFIGS["deepspeed"]
ACCELERATE_CONFIGS = CONFIGS["accelerate"]


def take(given: dict[str, Any]) -> None:
    """Set the values above from a request, whose keys are their names in lower case."""
    globals().update({name.upper(): given[name] for name in given.keys() - {"configs"}})
    for library, files in given.get("configs", {}).items():
        CONFIGS[library].update(files)
    if TINY and not LAYERS:
        # Checks tell a shrunk model from a pretrained one by this setting.
        globals().update(LAYERS=2)
