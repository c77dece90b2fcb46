"""In a rerun, gives two stacks the same initial weights, in whatever order they draw them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..patching import wrap, wrap_constructor
from .shards import local_part, master_copy

Tensor = Any


def draw_apart(torch: Any, has_started: Callable[[], bool]) -> None:
    """Have models draw their weights from a generator of their own, until the first is called.

    The job's data then gets the same numbers on both stacks. And a weight that is drawn, unlike one
    that is loaded, has other values than it had in the first run.
    """
    generators: dict[Any, Any] = {}

    def draw(usual: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if has_started() or options.get("generator") or not _builds_a_model(torch, sys._getframe()):
            return usual(*arguments, **options)
        is_in_place = arguments and isinstance(arguments[0], torch.Tensor)
        like = arguments[0] if is_in_place else torch.empty(0, device=options.get("device"))
        if not like.is_meta and not hasattr(like, "to_local"):
            if like.device not in generators:
                seed = torch.initial_seed() ^ 1
                generators[like.device] = torch.Generator(like.device).manual_seed(seed)
            options["generator"] = generators[like.device]
        return usual(*arguments, **options)

    def manual_seed(usual: Callable[[int], Any], seed: int) -> Any:
        generators.clear()
        return usual(seed)

    wrap(torch, "manual_seed", manual_seed)
    for name in ("normal_", "uniform_"):
        wrap(torch.Tensor, name, draw)
    for name in ("randn", "rand"):
        wrap_constructor(torch, name, draw)


def _builds_a_model(torch: Any, frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_filename.endswith("/torch/nn/init.py"):
            return True
        is_a_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_a_method and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
        frame = frame.f_back
    return False


def redraw(torch: Any, parameter: Tensor, engine: Any, seed: int, mean: float, std: float) -> None:
    """Fill this rank's part of the parameter, and any master copy of it."""
    with torch.no_grad():
        local = local_part(torch, parameter).detach()
        values = torch.empty(local.shape, dtype=torch.promote_types(local.dtype, torch.float32))
        local.copy_(values.normal_(mean, std, generator=torch.Generator().manual_seed(seed)))
        if copy := master_copy(torch, parameter, engine):
            copy[0].copy_(copy[1].reshape(copy[0].shape))
