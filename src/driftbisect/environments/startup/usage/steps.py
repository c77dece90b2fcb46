"""Times the job's steps, and has the job stopped once it has taken enough of them.

A step ends with the first update that follows a backward pass. ZeRO makes several for each.
"""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from typing import Any

from ..guard import stopping
from ..patching import Function, wrap
from . import process, records
from .records import WARM_UP

# A job takes at least this many steps after its warm-up.
FEWEST_STEPS = 10
# Of quicker steps, only some get a look at the memory, and their records are written together.
# A job may end after its first steps, so those are looked at more often.
SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_FIRST_LOOKS = 0.2, 0.04


def watch(torch: Any) -> None:
    timer = _Timer(float(os.environ["DRIFTBISECT_FOLLOW"]))
    optimizers = sys.modules["torch.optim.optimizer"]
    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        wrap(torch.autograd, "backward", timer.backward)
        optimizers.register_optimizer_step_post_hook(timer.after_an_update)
        process.at_the_end.append(timer.finish)
        os.register_at_fork(after_in_child=timer.reset)


class _Timer:
    def __init__(self, seconds: float) -> None:
        """The job may go on for that long after its warm-up."""
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._has_gradients = False
        self._steps = 0
        self._warm_since = self._looked = 0.0
        # The records that are not yet written, each with an event in the GPU's queue, if any.
        self._waiting: deque[tuple[records.Record, Any]] = deque()
        self._previous_event: Any = None

    def backward(self, usual: Function, *arguments: Any, **options: Any) -> Any:
        self._has_gradients = True
        return usual(*arguments, **options)

    def after_an_update(self, *_: object) -> None:
        cuda = records.cuda_in_use()
        if not self._has_gradients or (cuda and cuda.is_current_stream_capturing()):
            return
        self._has_gradients, now = False, time.monotonic()
        self._steps += 1
        process.resume_work()
        event = cuda and cuda.Event(enable_timing=True)
        if event:
            event.record()
        has_enough = self._steps > WARM_UP + FEWEST_STEPS
        pause = SECONDS_BETWEEN_LOOKS if has_enough else SECONDS_BETWEEN_FIRST_LOOKS
        if now - self._looked < pause:
            self._waiting.append((records.new("step"), event))
        else:
            self._waiting.append((process.look("step"), event))
            self._looked = now
            self._write()

        if self._steps == WARM_UP:
            self._warm_since = now
        if self._steps >= WARM_UP + FEWEST_STEPS and now - self._warm_since >= self._seconds:
            stopping.stop("it would take further steps")

    def finish(self) -> None:
        if self._waiting and (last_event := self._waiting[-1][1]):
            last_event.synchronize()
        self._write()

    def _write(self) -> None:
        """Python runs ahead of a GPU. So there, a step's time is that between two of its events."""
        done = []
        while self._waiting and not (self._waiting[0][1] and not self._waiting[0][1].query()):
            record, event = self._waiting.popleft()
            if event and self._previous_event and event.device == self._previous_event.device:
                record["seconds"] = self._previous_event.elapsed_time(event) / 1000
            self._previous_event = event
            done.append(record)
        process.write(*done)
