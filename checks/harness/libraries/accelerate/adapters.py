"""Smooths over the differences between releases of accelerate, and lets it run on CPU ranks."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ...stack import accelerate, dist


def accelerate_on_cpu() -> bool:
    """Make accelerate see every CPU rank.

    Some releases see them only with `cpu=True`. Others then drop DeepSpeed, so that comes second.
    """
    start = accelerate.PartialState.__init__

    def start_and_count_ranks(state: Any, cpu: bool = False, **options: Any) -> None:
        with contextlib.suppress(ValueError):  # "Expected a cuda device"
            start(state, cpu, **options)
            if state.num_processes == dist.get_world_size():
                return
        state._shared_state.clear()
        start(state, True, **options)

    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState.__init__ = start_and_count_ranks
    return True


def make_accelerator(**options: Any) -> Any:
    """Return an Accelerator with these data loader options."""
    return accelerate.Accelerator(**loader_options(**options))


def loader_options(**options: Any) -> dict[str, Any]:
    """Return the arguments by which this release's Accelerator takes these data loader options."""
    if hasattr(accelerate, "DataLoaderConfiguration"):
        return {"dataloader_config": accelerate.DataLoaderConfiguration(**options)}
    return options
