"""With --trace, seeds the user's job and records summaries of its first steps.

Nothing here imports torch. The tracer is handed that module once the job has imported it.
"""

from __future__ import annotations

import functools
import os
import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# No job is likely to choose this seed, so a generator that still has it was never seeded.
SEED = 814_602_379


class _AfterImport:
    """A finder that finds nothing itself. It calls a function once a module has been imported."""

    def __init__(self, name: str, then: Callable[[Any], object]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                self._then(module)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def _seed_torch(torch: Any, seed: int) -> Callable[[], bool]:
    """Seed torch. Return a function that says whether the job has drawn numbers from that seed."""
    usual, drawn = torch.manual_seed, list[bool]()
    usual(seed)
    untouched = torch.get_rng_state()

    def has_drawn() -> bool:
        is_ours = torch.initial_seed() == seed
        return any(drawn) or (is_ours and not torch.get_rng_state().equal(untouched))

    @functools.wraps(usual)
    def manual_seed(seed: int) -> Any:
        drawn.append(has_drawn())  # Trainer seeds, but only once the model has been built
        return usual(seed)

    torch.manual_seed = manual_seed
    return has_drawn


def start() -> None:
    """Seed the usual generators before the job can, so that its own seeds win."""
    # Without a seed, ranks draw different numbers. They still do.
    seed = SEED + int(os.environ.get("RANK", 0))

    def trace(torch: Any) -> None:
        from . import tracer

        tracer.install(torch, _seed_torch(torch, seed))

    random.seed(seed)
    sys.meta_path.insert(0, _AfterImport("numpy.random", lambda module: module.seed(seed)))
    sys.meta_path.insert(0, _AfterImport("torch", trace))
