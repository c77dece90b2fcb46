"""What the user chose for the whole run. They are set before any check is read."""

from __future__ import annotations

from typing import Any

# How many ranks are many.
RANKS = 2
ADAPT = False
# Where compiled ops are kept.
OPS = ""


def take(request: dict[str, Any]) -> None:
    global RANKS, ADAPT, OPS
    RANKS, ADAPT, OPS = request["ranks"], request["adapt"], request["ops"]
