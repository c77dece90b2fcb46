"""Hooks into torch, and hands each event to the tracer of the process in which it happens."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..guard import stopping
from ..patching import Function, wrap, wrap_on_import
from . import asked_settings, ties
from .models import Module
from .tracer import Tracer

# By process id. A process is traced from its first call of a model, and may be a fork of this one.
Tracers = dict[int, Tracer]


def install(torch: Any, used_our_seed: Callable[[], bool], redraws: Mapping[str, Any]) -> Tracers:
    tracers: Tracers = {}
    usual_call = torch.nn.Module.__call__
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def current() -> Tracer | None:
        return None if is_compiling() else tracers.get(os.getpid())

    def call(module: Module, /, *arguments: Any, **options: Any) -> Any:
        if is_compiling():
            return usual_call(module, *arguments, **options)
        tracer = tracers.get(os.getpid())
        if tracer is None:
            if torch.utils.data.get_worker_info() or next(module.parameters(), None) is None:
                return usual_call(module, *arguments, **options)
            tracer = tracers[os.getpid()] = Tracer(torch, used_our_seed, redraws)
            _finish_at_the_end(tracer)
        run = functools.partial(usual_call, module, *arguments, **options)
        return tracer.call(module, run, (arguments, options))

    def backward(usual: Function, tensors: Any, *arguments: Any, **options: Any) -> Any:
        run = functools.partial(usual, tensors, *arguments, **options)
        tracer = current()
        return tracer.backward(tensors, run) if tracer else run()

    torch.nn.Module.__call__ = call
    wrap(torch.autograd, "backward", backward)
    _watch_optimizers(current)
    _watch_clipping(torch, current)
    _watch_saves(torch, current)
    _watch_epochs(torch, current)
    asked_settings.watch()
    ties.watch()
    return tracers


def _finish_at_the_end(tracer: Tracer) -> None:
    process = os.getpid()

    def finish(state: str) -> None:
        if os.getpid() == process and not tracer.writer.file.with_suffix(".exited").exists():
            tracer.finish(state)

    stopping.before_a_stop.append(functools.partial(finish, "stopped"))
    atexit.register(finish, "exited")
    # A child of multiprocessing runs no exit handlers but these.
    if "multiprocessing.util" in sys.modules:
        sys.modules["multiprocessing.util"].Finalize(None, finish, ["exited"], exitpriority=100)


def _watch_optimizers(current: Callable[[], Tracer | None]) -> None:
    def before(optimizer: Any, arguments: Any, options: Any) -> Any:
        if not (tracer := current()):
            return None
        closure = options.get("closure") or next(iter(arguments[1:]), None)
        if not callable(closure):
            tracer.before_step(optimizer)
            return None

        # Lightning runs the forward and the backward pass in there.
        def closure_and_record() -> Any:
            loss = closure()
            tracer.before_step(optimizer)
            return loss

        return (optimizer,), {**options, "closure": closure_and_record}

    def after(optimizer: Any, *_: Any) -> None:
        if tracer := current():
            tracer.after_step(optimizer)

    module = sys.modules["torch.optim.optimizer"]
    if hasattr(module, "register_optimizer_step_pre_hook"):
        module.register_optimizer_step_pre_hook(before)
        module.register_optimizer_step_post_hook(after)


def _watch_clipping(torch: Any, current: Callable[[], Tracer | None]) -> None:
    def noted(parameters: Any, **how: Any) -> list[Any]:
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if listed and (tracer := current()):
            tracer.optimizers.clips(listed, **how)
        return listed

    def by_norm(usual: Function, parameters: Any, max_norm: Any, *rest: Any, **options: Any) -> Any:
        return usual(noted(parameters, max_grad_norm=float(max_norm)), max_norm, *rest, **options)

    def by_value(usual: Function, parameters: Any, *rest: Any, **options: Any) -> Any:
        return usual(noted(parameters, is_clipped_by_value=True), *rest, **options)

    wrap(torch.nn.utils, "clip_grad_norm_", by_norm)
    wrap(torch.nn.utils, "clip_grad_value_", by_value)


def _watch_saves(torch: Any, current: Callable[[], Tracer | None]) -> None:
    def save(usual: Function, *arguments: Any, **options: Any) -> Any:
        if tracer := current():
            tracer.saves(arguments[0] if arguments else options.get("obj", options.get("tensors")))
        return usual(*arguments, **options)

    wrap(torch, "save", save)
    wrap_on_import("safetensors.torch", "save_file", save)


def _watch_epochs(torch: Any, current: Callable[[], Tracer | None]) -> None:
    def next_batch(usual: Function, batches: Any) -> Any:
        try:
            return usual(batches)
        except StopIteration:
            if tracer := current():
                tracer.writer.add("end of the data", "")
            raise

    wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", next_batch)
