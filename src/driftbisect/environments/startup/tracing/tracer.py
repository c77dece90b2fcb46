"""Records what one process of a job computes. It changes no number.

A step ends when a model is called after an optimizer has stepped. The first steps are traced in
full. The later ones are followed, which leaves out all that costs time. Each record has a kind:

    model, weight, shard      a model's parameters, their initial values, and an unknown flat tensor
    input, output             a model's arguments, and each module's results
    loss, loss weight         what a backward pass starts from, and how much that pass counts
    gradient                  what one backward pass gives a parameter
    total gradient            what the optimizer gets: accumulated, reduced and clipped
    settings, sample          the optimizer's formula, and a few values before and after its step
    update                    how far a weight moved in the step; likewise for buffers
    saved, end of the data    a tensor that is written to a file; a data loader that has run out

An input or an output has "eval " before its kind if there are no gradients, or "generation ".
"""

from __future__ import annotations

import functools
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from . import asked_settings, saves, torch_state
from .losses import LossWeight, OutputHooks
from .models import Models, Module, path, tensors_in
from .optimizers import Optimizers
from .seeds import launched_rank
from .summaries import Tensor, is_fractional
from .trace_writer import TraceWriter
from .weights import Weights

# Steps are traced until weights have moved in this many, or until there have been the most.
STEPS, MOST_STEPS = 3, 20
# Past this many records from a step's calls for training, for evaluation or for generation, the
# modules inside further such calls are not recorded, and their gradients are added up.
MOST_RECORDS = 8000
# A job that calls its models this often without an update is taken not to train.
MOST_CALLS = {"": 2000, "eval ": 2000, "generation ": 50_000}
MOST_TENSORS_OF_A_CALL, MOST_TENSORS_OF_A_MODULE = 16, 2
# While a job is followed, its records are written this often, since that waits for the device.
FLUSH_SECONDS = 0.5


class Tracer:
    def __init__(
        self, torch: Any, used_our_seed: Callable[[], bool], redraws: Mapping[str, Any]
    ) -> None:
        self._torch, self._used_our_seed = torch, used_our_seed
        in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if in_a_group else launched_rank()
        self.writer, self.models = TraceWriter(torch, rank), Models()
        self.writer.add(
            "process", "", ranks=torch.distributed.get_world_size() if in_a_group else 1
        )
        own_redraws = redraws.get(str(rank), {}) if self.writer.is_of_the_first_program else {}
        self._weights = Weights(torch, self.models, self.writer, own_redraws)
        self.optimizers = Optimizers(torch, self.models, self._weights, self.writer)
        if redraws:
            torch.manual_seed(torch.initial_seed())  # whatever else has drawn numbers by now

        self.is_followed, self._has_stepped, self._records_outputs = False, False, True
        self._moving_steps, self._flushed = 0, 0.0
        # In this step, by the prefix of their kinds. A backward pass counts with its call.
        self._calls, self._records = Counter[str](), Counter[str]()
        self._last_call = "", 0
        # For each thread, whether a model is running in it, and the prefix of that call's kinds.
        self._thread = threading.local()
        self._hooks: dict[int, Any] = {}
        self._in_backward, self._output_hooks = False, OutputHooks()

    def call(self, module: Module, run: Callable[[], Any], inputs: Any) -> Any:
        """Run a module, and record what it returns."""
        is_inside = getattr(self._thread, "mode", None) is not None
        # Under gradient checkpointing, the backward pass runs modules again.
        is_recomputing = self._in_backward or torch_state.is_in_autograd(self._torch)
        if is_inside or is_recomputing:
            return run() if self.is_followed else self._call_inside(module, run, not is_recomputing)
        if next(module.parameters(), None) is None:
            return run()  # such as a loss function or a transform of the data
        if self._is_capturing():
            return run()
        mode = torch_state.mode_of_a_call(self._torch)
        self._begin_call(module, mode)

        self._thread.mode = mode
        name = self.models.name_of(module) or ""
        try:
            self.writer.add(f"{mode}call", name)
            named = itertools.chain(*(tensors_in(self._torch, given) for given in inputs))
            for part, tensor in itertools.islice(named, MOST_TENSORS_OF_A_CALL):
                self.writer.record(f"{mode}input", name, part, tensor)
            if not self.is_followed:
                return self._call_inside(module, run, is_recorded=True)
            output = run()
            if mode == "eval ":
                self._record_outputs(name, module, output)
            return output
        finally:
            self._thread.mode = None

    def backward(self, loss: Any, run: Callable[[], Any]) -> Any:
        """Run a backward pass, and record its loss."""
        if self._in_backward or self._is_capturing():
            return run()
        is_a_loss = isinstance(loss, self._torch.Tensor) and loss.numel() == 1
        self.writer.add("backward", "")
        if is_a_loss:
            self.writer.record("loss", "", "", loss.reshape(()))
        weight = LossWeight(loss) if is_a_loss and not self.is_followed else None
        self._in_backward = True
        try:
            return run()
        finally:
            self._in_backward = False
            factor = self._output_hooks.take_factor()
            if weight and weight.weight is not None:
                self.writer.record(
                    "loss weight", "", "", weight.weight * factor, terms=weight.terms
                )

    def before_step(self, optimizer: Any) -> None:
        if not (self._is_capturing() or torch_state.skips_its_step(self._torch, optimizer)):
            self.optimizers.before_step(optimizer, in_full=not self.is_followed)

    def after_step(self, optimizer: Any) -> None:
        if not (self._is_capturing() or torch_state.skips_its_step(self._torch, optimizer)):
            self.optimizers.after_step(optimizer)
            self._has_stepped = True

    def saves(self, content: Any) -> None:
        self._end_step()
        for name, tensor in saves.weights_in(self._torch, content):
            self.writer.record("saved", name, "", tensor)

    def finish(self, state: str) -> None:
        """End the trace, since the process has "exited" or is about to be "stopped"."""
        self._end_step()
        if not self.is_followed:
            self._follow()
        if self.writer.step == 1:
            self.writer.note("No optimizer stepped, so no update was observed.")
        self.writer.mark(state)

    def _begin_call(self, model: Module, mode: str) -> None:
        """Before the job calls a model: end the last step if it is over, and read new weights."""
        self._end_step()
        self._calls[mode] += 1
        if self._calls[mode] > MOST_CALLS[mode] and not self.is_followed:
            self._follow()
            self.writer.mark("followed")
        if self.is_followed:
            if self.models.name_of(model) is None:
                self.models.add(model)
            if time.monotonic() - self._flushed > FLUSH_SECONDS:
                self.writer.flush()
                self._flushed = time.monotonic()
            return
        if parameters := self.models.add(model):
            self._weights.add(parameters)
            asked_settings.read_from(self.models.engine)
        for name, parameter in parameters:
            self._watch_gradient(name, parameter)
        if any(map(torch_state.is_compiled, model.modules())):
            self.writer.note("Inside compiled modules, no output was observed.")
        self._records[self._last_call[0]] += self.writer.count - self._last_call[1]
        self._last_call = mode, self.writer.count
        self._records_outputs = self._records[mode] < MOST_RECORDS
        if not self._records_outputs:
            self.writer.note("Of a step's later calls, only the model's own outputs were observed.")

    def _call_inside(self, module: Module, run: Callable[[], Any], is_recorded: bool) -> Any:
        name = self.models.name_of(module)
        if name is None or self.models.only_wraps(module) or self._is_capturing():
            return run()
        # FSDP gives a module other tensors as its parameters while it runs.
        for own, parameter in module._parameters.items():
            self.writer.reached(path(name, own))
            self._watch_gradient(path(name, own), parameter)
        output = run()
        if is_recorded and (self._records_outputs or not name):
            self._record_outputs(name, module, output)
        if is_recorded and not name:
            large = (tensor for _, tensor in tensors_in(self._torch, output) if tensor.numel() > 1)
            for tensor in itertools.islice(large, 1):
                self._output_hooks.watch(tensor)
        return output

    def _record_outputs(self, name: str, module: Module, output: Any) -> None:
        tensors = (named for named in tensors_in(self._torch, output) if is_fractional(named[1]))
        for part, tensor in itertools.islice(tensors, MOST_TENSORS_OF_A_MODULE):
            if summary := self.writer.summarize(tensor):
                if (
                    summary.dtype == "float32"
                    and tensor.is_cuda
                    and torch_state.uses_tf32(self._torch, module)
                ):
                    summary = replace(summary, dtype="tfloat32")
                self.writer.add(f"{self._thread.mode}output", name, part, summary)

    def _watch_gradient(self, name: str, parameter: Tensor | None) -> None:
        if parameter is None or not parameter.requires_grad:
            return
        # The tensor is not remembered: a reference, even a weak one, keeps `.to()` from moving it.
        hooks = parameter._backward_hooks or {}
        if any(key in self._hooks for key in hooks) or self._torch.nn.parameter.is_lazy(parameter):
            return
        self._weights.trained.add(name)
        handle = parameter.register_hook(functools.partial(self._record_gradient, name))
        self._hooks[handle.id] = handle

    def _record_gradient(self, name: str, gradient: Tensor | None) -> None:
        if gradient is None or self._is_capturing():
            return
        # `torch.autograd.grad` hands a gradient to the job, which may do anything with it.
        facts = {"is_returned": not self._in_backward, "is_sliced": hasattr(gradient, "to_local")}
        if self._records_outputs or any(facts.values()):
            self.writer.record(
                "gradient", name, "", gradient, **{k: v for k, v in facts.items() if v}
            )
        elif summary := self.writer.summarize(gradient):
            self.writer.add_to_last("gradient", name, summary)

    def _is_capturing(self) -> bool:
        cuda = self._torch.cuda
        if not (cuda.is_initialized() and cuda.is_current_stream_capturing()):
            return False
        self.writer.note("What the job captured in a CUDA graph was not observed.")
        return True

    def _end_step(self) -> None:
        """End the step, if an optimizer has stepped in it."""
        if not self._has_stepped:
            return
        if self.is_followed:
            self.optimizers.record_followed_weights()
        else:
            self._moving_steps += self._weights.record_updates()
            if self._moving_steps == STEPS or self.writer.step == MOST_STEPS:
                self._follow()
                self.writer.mark("followed")
            self.writer.flush()
        self.writer.step += 1
        self._calls.clear()
        self._records.clear()
        self._last_call, self._has_stepped = ("", self.writer.count), False

    def _follow(self) -> None:
        self._weights.record_frozen()
        for handle in self._hooks.values():
            handle.remove()
        if self._used_our_seed():
            self.writer.note(
                "The job draws random numbers without a seed, so it was seeded for it."
            )
        self.is_followed = True
        self.writer.add("followed", "")
