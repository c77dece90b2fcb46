"""Watches a job's modules and optimizers, and records what they compute. It changes no number.

A step ends when a model is called after an optimizer has stepped. Each record has a kind:

    input, weight, output     a model's arguments, its initial weights, each module's results
    gradient                  what one backward pass gives a parameter
    total gradient            what the optimizer gets: accumulated, reduced and clipped
    update                    how far a weight moved in the step
    shard                     the initial values of a flat tensor that an optimizer holds

An input or an output of a call without gradients has "eval " before its kind.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .models import Models, Module, tensors_in
from .summaries import Summary, Tensor, local_part, summarize
from .trace_writer import TraceWriter

STEPS = 3
# Past this many records in a step, further calls only have their inputs recorded.
MOST_RECORDS = 8000
# A job that calls its models this often without an update is taken not to train.
MOST_CALLS = 2000
MOST_TENSORS_OF_A_CALL, MOST_TENSORS_OF_A_MODULE = 16, 2
# A process that is done waits this long to be stopped, so that it writes no checkpoint meanwhile.
WAIT_SECONDS = 120


def install(torch: Any, used_our_seed: Callable[[], bool]) -> None:
    """Trace each process from its first call of a model. That may be a fork of this one."""
    usual_call = torch.nn.Module.__call__
    tracers: dict[int, Tracer] = {}
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def call(module: Module, /, *arguments: Any, **options: Any) -> Any:
        if is_compiling():
            return usual_call(module, *arguments, **options)
        tracer = tracers.get(os.getpid())
        if tracer is None:
            if torch.utils.data.get_worker_info() or next(module.parameters(), None) is None:
                return usual_call(module, *arguments, **options)
            tracer = tracers[os.getpid()] = Tracer(torch, used_our_seed)
        run = functools.partial(usual_call, module, *arguments, **options)
        return run() if tracer.is_done else tracer.call(module, run, (arguments, options))

    torch.nn.Module.__call__ = call


class Tracer:
    def __init__(self, torch: Any, used_our_seed: Callable[[], bool]) -> None:
        self._used_our_seed = used_our_seed
        self.is_done = False
        self._torch, self._models, self._process = torch, Models(), os.getpid()
        in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if in_a_group else int(os.environ.get("RANK", 0))
        self._writer = TraceWriter(rank)
        self._step, self._calls, self._records = 1, 0, 0
        self._has_stepped, self._is_detailed = False, True
        # For each thread, whether a model is running in it, and the prefix of that call's kinds.
        self._thread = threading.local()
        # The last summary of each weight and of each flat tensor, by name.
        self._weights: dict[str, Summary] = {}
        self._shards: dict[int, tuple[str, Tensor]] = {}
        self._hooked: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

        optimizers = sys.modules["torch.optim.optimizer"]
        if hasattr(optimizers, "register_optimizer_step_pre_hook"):
            optimizers.register_optimizer_step_pre_hook(self._before_update)
        atexit.register(self._at_exit)

    def call(self, module: Module, run: Callable[[], Any], inputs: Any) -> Any:
        """Run a module, and record what it returns."""
        # Under gradient checkpointing, the backward pass runs modules again.
        is_recomputing = self._torch._C._current_graph_task_id() != -1
        if is_recomputing or getattr(self._thread, "mode", None) is not None:
            return self._call_inside(module, run, is_recorded=not is_recomputing)
        if next(module.parameters(), None) is None:
            return run()  # such as a loss function or a transform of the data
        self._begin_call(module)
        if self.is_done:
            return run()

        mode = self._thread.mode = "" if self._torch.is_grad_enabled() else "eval "
        try:
            named = itertools.chain(*(tensors_in(self._torch, given) for given in inputs))
            for part, tensor in itertools.islice(named, MOST_TENSORS_OF_A_CALL):
                self._record(f"{mode}input", self._models.name_of(module) or "", part, tensor)
            return self._call_inside(module, run, is_recorded=True)
        finally:
            self._thread.mode = None

    def _begin_call(self, model: Module) -> None:
        """Before the job calls a model: end the last step if it is over, and read new weights."""
        self._calls += 1
        if self._has_stepped:
            self._end_step()
        if self._step > STEPS or self._calls > MOST_CALLS:
            self._finish("waiting")
            time.sleep(WAIT_SECONDS)
            return
        for name, parameter in self._models.add(model):
            if summary := self._record("weight", name, "", parameter, precise=True):
                self._weights[name] = summary
            self._watch_gradient(name, parameter)
        if any("OptimizedModule" in type(part).__name__ for part in model.modules()):
            self._writer.note("Inside compiled modules, no output was observed.")
        self._is_detailed = self._records < MOST_RECORDS
        if not self._is_detailed:
            self._writer.note("Of a step's later micro-batches, only the inputs were observed.")

    def _call_inside(self, module: Module, run: Callable[[], Any], is_recorded: bool) -> Any:
        name = self._models.name_of(module)
        if name is None or self._models.only_wraps(module) or not self._is_detailed:
            return run()
        # FSDP gives a module other tensors as its parameters while it runs.
        for own, parameter in module._parameters.items():
            path = f"{name}.{own}".lstrip(".")
            self._writer.reached(path)
            self._watch_gradient(path, parameter)
        output = run()
        if is_recorded:
            tensors = (t for t in tensors_in(self._torch, output) if t[1].is_floating_point())
            for part, tensor in itertools.islice(tensors, MOST_TENSORS_OF_A_MODULE):
                self._record(f"{self._thread.mode}output", name, part, tensor)
        return output

    def _watch_gradient(self, name: str, parameter: Tensor | None) -> None:
        if parameter is None or not parameter.requires_grad or id(parameter) in self._hooked:
            return
        if self._torch.nn.parameter.is_lazy(parameter):
            return

        def record(gradient: Tensor | None) -> None:
            if gradient is not None and self._is_detailed and not self.is_done:
                self._record("gradient", name, "", gradient)

        self._hooked[id(parameter)] = parameter
        parameter.register_hook(record)

    def _before_update(self, optimizer: Any, *_: Any) -> None:
        if self.is_done or os.getpid() != self._process:
            return
        self._has_stepped = True
        for tensor in (tensor for group in optimizer.param_groups for tensor in group["params"]):
            if id(tensor) in self._models.parameters:
                name = self._models.parameters[id(tensor)][0]
            else:
                name = self._name_of_shard(tensor)
            if tensor.grad is not None:
                self._record("total gradient", name, "", tensor.grad)

    def _name_of_shard(self, tensor: Tensor) -> str:
        """Name a tensor that belongs to no module, such as ZeRO's flat copy of some weights."""
        if id(tensor) not in self._shards:
            name = f"the optimizer's shard {len(self._shards) + 1}"
            self._shards[id(tensor)] = name, tensor
            if summary := self._record("shard", name, "", tensor, precise=True):
                self._weights[name] = summary
        return self._shards[id(tensor)][0]

    def _end_step(self) -> None:
        for name, tensor in self._trained():
            before, after = self._weights.get(name), self._summarize(tensor, precise=True)
            if before and after and before.count == after.count and "float" in after.dtype:
                # The last value is the norm of the weight itself, which says how coarse it is.
                moved = after.values - before.values.to(after.values.device)
                moved[-1] = after.values[-1]
                self._writer.add(
                    self._step, "update", name, "", Summary(after.count, after.dtype, moved)
                )
                self._weights[name] = after
        self._writer.flush()
        self._step, self._calls, self._records, self._has_stepped = self._step + 1, 0, 0, False

    def _trained(self) -> Iterator[tuple[str, Tensor]]:
        yield from (named for named in self._models.parameters.values() if named[1].requires_grad)
        yield from self._shards.values()

    def _record(
        self, kind: str, name: str, part: str, tensor: Tensor, precise: bool = False
    ) -> Summary | None:
        if summary := self._summarize(tensor, precise):
            self._writer.add(self._step, kind, name, part, summary)
            self._records += 1
        return summary

    def _summarize(self, tensor: Tensor, precise: bool) -> Summary | None:
        """Return None for an empty shard, and for a tensor that cannot be read."""
        try:
            with self._torch.no_grad():
                local = local_part(self._torch, tensor)
                if local.is_meta or (local.is_floating_point() and not _has_storage(local)):
                    raise ValueError("it has no values")
                return summarize(self._torch, local, precise) if local.numel() else None
        except (RuntimeError, TypeError, ValueError):
            self._writer.note("Some tensors could not be read, such as sparse or offloaded ones.")
            return None

    def _at_exit(self) -> None:
        if not self.is_done and os.getpid() == self._process:
            if self._has_stepped:
                self._end_step()
            self._finish("exited")

    def _finish(self, how: str) -> None:
        self.is_done = True
        if self._used_our_seed():
            self._writer.note(
                "The job draws random numbers without a seed, so it was seeded for it."
            )
        if self._step == 1:
            self._writer.note("No optimizer stepped, so no update was observed.")
        self._writer.finish(how)


def _has_storage(tensor: Tensor) -> bool:
    """FSDP frees the memory of a gathered parameter, and leaves its shape as it was."""
    return not tensor.numel() or tensor.untyped_storage().nbytes() > 0
