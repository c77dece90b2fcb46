"""Decides when a traced run has gone on for long enough, and what it says on its own."""

import math
import time
from pathlib import Path

from driftbisect.model.result import RULE_BROKEN, Result
from driftbisect.util.text import count
from driftbisect.workloads.command.tracing import job_trace, rules
from driftbisect.workloads.command.tracing.job_trace import JobTrace
from driftbisect.workloads.command.what_ran import skip

NO_MODEL = "the command never called a torch model, so --trace has nothing to compare"
# A job that has recorded nothing for this long may be in a slow save, or may hang.
STALL_SECONDS = 15.0


class Budget:
    """The time for which a job may go on after its traced steps."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._since: float | None = None

    def reason_to_stop(self) -> str:
        if not job_trace.is_followed(self._folder):
            self._since = None  # a later program of the job is in its first steps
            return ""
        self._since = self._since or time.monotonic()
        is_over = time.monotonic() - self._since >= self._seconds
        return f"after the {self._seconds:g} s of --follow" if is_over else ""


def add_trace(
    result: Result, folder: Path, traces: Path, stopped: str, needs_a_model: bool = True
) -> None:
    """Give a result that has passed so far its trace, and the verdict of the rules of training.

    `stopped` is as in "before it would remove a.pt", or empty if the job came to its end.
    """
    written = max((file.stat().st_mtime for file in folder.glob("*.jsonl")), default=math.inf)
    has_stalled = bool(stopped) and time.time() - written > STALL_SECONDS
    name = job_trace.collect(folder, traces, [job_trace.STALLED] if has_stalled else [])
    if not name:
        if stopped or needs_a_model:
            skip(result, f"the job was stopped {stopped}" if stopped else NO_MODEL)
        return
    trace = job_trace.read(traces / name)
    if stopped and not (trace.steps or trace.exited or job_trace.is_followed(folder)):
        skip(result, f"the job had taken no step when it was stopped {stopped}")
        return
    result.trace, result.extent = f"{traces.name}/{name}", _extent(trace, stopped)
    found = rules.judge(trace)
    result.rules_not_judged = found.not_judged
    result.violations = sorted(found.violations.values(), key=lambda violation: violation.step)
    if result.violations:
        first = result.violations[0]
        result.outcome, result.signature = (
            "mismatch",
            f"{RULE_BROKEN}: {', '.join(found.violations)}",
        )
        result.message = f"a rule of training is broken at step {first.step}: {first.message}"


def _extent(trace: JobTrace, stopped: str) -> str:
    first = min(key.process for key in trace.records)

    trained = {key.name for key, _ in trace.of_kind("call")}

    def steps_with(kind: str) -> int:
        keys = [key for key, _ in trace.of_kind(kind) if key.process == first]
        # A model that is never trained, such as a reference model, is called in every step.
        return len(
            {k.step for k in keys if kind != "eval call" or k.name in trained or not trained}
        )

    seen = {
        "the end of a data loader": steps_with("end of the data"),
        "evaluation": steps_with("eval call"),
        "generation": steps_with("generation call"),
        "a save": steps_with("saved"),
    }
    met = [f"{noun} in {count(steps, 'step')}" for noun, steps in seen.items() if steps]
    text = f"The job ran for {count(trace.steps, 'step')}, {steps_with('update')} traced in full"
    text += f", with {', '.join(met)}" if met else ""
    return f"{text}. It was stopped {stopped}." if stopped else f"{text}, and came to its end."
