"""The user's own command, as a single case."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..environments import Environment
from ..errors import did_you_mean
from ..hardware import Hardware
from ..model import Result
from ..processes import Process
from ..text import some
from ..trees import CHECKPOINT
from . import exits, inputs, readings
from .baseline import NOT_FINITE
from .exits import CASE
from .scratch import Scratch

TIMEOUT = 3600.0
NO_METRIC = "no metric"


class Command:
    def __init__(
        self,
        line: str,
        metrics: Sequence[str],
        hardware: Hardware,
        timeout: float | None,
        outputs: Sequence[Path],
    ) -> None:
        self.hardware = hardware
        self.timeout = timeout or TIMEOUT
        self.needs: Mapping[str, Sequence[str]] = {CASE: ()}
        self._line, self._typed = line, metrics
        self._metrics = readings.parse(metrics)
        self._fingerprint = " ".join([inputs.fingerprint(line, outputs), *metrics])

    def fingerprint(self, case: str) -> str:
        return self._fingerprint

    def file(self, case: str) -> str | None:
        return None

    def arguments(self, case: str) -> list[str]:
        return ["--run", self._line, *(word for m in self._typed for word in ("--metric", m))]

    def run(self, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        result = self._once(environment)
        if self._crashed(result) and result.cause != "import":
            result = self._once(environment)
        if self._crashed(result):
            result.outcome, result.signature = "skip", ""
            result.message = f"the job failed, which says nothing of its metrics: {result.message}"
        yield result

    def _crashed(self, result: Result) -> bool:
        unrelated = result.failed and result.signature != NOT_FINITE and result.cause != "machine"
        return bool(self._metrics) and unrelated

    def _once(self, environment: Environment) -> Result:
        read, states = readings.Readings(self._metrics), inputs.trainer_states(self._line)
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
            scratch, started = Scratch(Path(folder), environment), time.monotonic()
            hidden = {"CUDA_VISIBLE_DEVICES": ""} if self.hardware.device == "cpu" else {}
            shell, reader = ["/bin/sh", "-c", self._line], read.read_line if self._metrics else None
            with Process(shell, scratch.variables() | hidden, reader=reader) as process:
                code = process.wait(self.timeout)
            if process.timed_out:
                late = f"did not finish in {self.timeout:g} s"
                result = Result(case=CASE, outcome="hang", signature="hang", message=late)
            else:
                result = exits.judge(code, process.log, scratch.failures())
            result.seconds, result.log = time.monotonic() - started, process.log

            left = [file for file, _ in inputs.trainer_states(self._line) - states]
            result.warnings = _warnings(scratch, left)
            if self._metrics:
                read.read_states([*left, *scratch.output.rglob(inputs.TRAINER_STATE)])
                self._measure(result, read)
        return result

    def _measure(self, result: Result, read: readings.Readings) -> None:
        """Whether finite values are right, only a baseline can say."""
        series = read.series
        missing = [name for name in self._metrics if name not in series]
        broken = {name: values.index(None) + 1 for name, values in series.items() if None in values}
        if broken and result.outcome != "skip":
            first = min(broken, key=broken.__getitem__)
            result.outcome, result.signature, result.cause = "mismatch", NOT_FINITE, None
            result.message = f"{first} is NaN or infinite at value {broken[first]}"
            result.series = series
        elif result.outcome == "pass" and missing:
            result.outcome, result.signature = "skip", NO_METRIC
            result.message = (
                f"{some(missing)} never appeared in the output. "
                f"Seen: {some(read.seen, 20) or 'none'}.{did_you_mean(missing[0], read.seen)}"
            )
        elif result.outcome == "pass":
            result.series = series


def _warnings(scratch: Scratch, states: list[Path]) -> list[str]:
    warnings = []
    if not scratch.used_the_stack:
        warnings.append(
            "The command never started the stack's Python. If it activates an environment of its "
            "own, or uses `uv run`, then no release was tested."
        )
    if checkpoints := [file.parent for file in states if CHECKPOINT.match(file.parent.name)]:
        warnings.append(
            f"The job leaves checkpoints in {checkpoints[0].parent}. If it resumes from them, runs "
            "are not independent. Each run has an empty folder in $DRIFTBISECT_OUTPUT."
        )
    return warnings
