"""Seeds the usual generators before the job can, so that its own seeds win."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from typing import Any

from ..patching import after_import, wrap, wrap_on_import

# No job is likely to choose this seed, so a generator that still has it was never seeded.
SEED = 814_602_379
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
# Counts the processes that `multiprocessing` starts, from 1. They get no variable from it.
_CHILD = "DRIFTBISECT_CHILD"


def launched_rank() -> int:
    """Return the rank by the launcher's word, which is all there is before a process group."""
    child = int(os.environ.get(_CHILD, 0))
    # One task of Slurm's may spawn several ranks.
    said = [*map(os.environ.get, _RANKS), str(child - 1), os.environ.get("SLURM_PROCID")]
    return next((int(rank) for rank in said if rank and rank.isdigit()), 0)


def _seed() -> int:
    """Without a seed, processes draw different numbers. They still do."""
    return SEED + launched_rank() + 100_000 * int(os.environ.get(_CHILD, 0))


def seed_python() -> None:
    random.seed(_seed())
    after_import("numpy.random", lambda module: module.seed(_seed()))
    wrap_on_import("multiprocessing.process", "BaseProcess.start", _numbered)


def _numbered(start: Callable[[Any], None], process: Any) -> None:
    own = os.environ.get(_CHILD, "0")
    os.environ[_CHILD] = str(process._identity[-1])
    try:
        start(process)
    finally:
        os.environ[_CHILD] = own


def seed_torch(torch: Any) -> Callable[[], bool]:
    """Seed torch. Return a function that says whether the job has drawn numbers from that seed."""
    ours, drawn = _seed(), list[bool]()
    torch.manual_seed(ours)
    untouched = torch.get_rng_state()

    def has_drawn() -> bool:
        is_ours = torch.initial_seed() == ours
        return any(drawn) or (is_ours and not torch.get_rng_state().equal(untouched))

    def manual_seed(usual: Callable[[int], Any], seed: int) -> Any:
        drawn.append(has_drawn())  # Trainer seeds, but only once the model has been built
        return usual(seed)

    wrap(torch, "manual_seed", manual_seed)
    return has_drawn
