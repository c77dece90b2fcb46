"""With --trace, seeds the user's job and records summaries of what it computes.

Nothing here imports torch. The tracer is handed that module once the job has imported it.
`workloads/command/tracing` reads the records, and may ask for a rerun that differs in some way.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ..patching import after_import
from . import seeds


def start() -> None:
    file = os.environ.get("DRIFTBISECT_RERUN")
    rerun = json.loads(Path(file).read_bytes()) if file else {}
    seeds.seed_python()
    after_import("torch", lambda torch: _trace(torch, rerun))


def _trace(torch: Any, rerun: dict[str, Any]) -> None:
    from . import float32, function_calls, hooks, initial_weights

    if rerun.get("float32"):
        float32.install(torch)
    redraws = rerun.get("redraws") or {}
    tracers = hooks.install(torch, seeds.seed_torch(torch), redraws)
    if redraws:
        initial_weights.draw_apart(torch, has_started=lambda: bool(tracers))
    if rerun.get("watched"):
        function_calls.watch(torch, tracers, rerun["watched"], rerun["last_step"])
