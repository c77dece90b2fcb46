"""The user's own command, as a single case."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.venvs import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.processes import Process
from driftbisect.model.flags import as_flags
from driftbisect.model.report import METRIC_NOT_FINITE, Result
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.util.files import CHECKPOINT
from driftbisect.util.text import some
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command import exit_status, fingerprint, metrics
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.run_folder import Scratch

TIMEOUT = 3600.0
NO_METRIC = "no metric"


class Command(Workload):
    def __init__(
        self,
        options: CommandOptions,
        hardware: Hardware,
        timeout: float | None,
        outputs: Sequence[Path],
    ) -> None:
        self.hardware = hardware
        self.timeout = timeout or TIMEOUT
        self.needs: Mapping[str, Sequence[str]] = {CASE: ()}
        self.options = options
        self._line = options.run or ""
        if not self._line.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        self._metrics = metrics.parse(options.metrics)
        inputs = fingerprint.fingerprint(self._line, outputs)
        self._fingerprint = " ".join([inputs, *options.metrics])

    def fingerprint(self, case: str) -> str:
        return self._fingerprint

    def file(self, case: str) -> str | None:
        return None

    def flags(self, case: str) -> list[str]:
        return as_flags(self.options)

    def run(
        self, environment: Environment, cases: Sequence[str], folders: TraceFolders
    ) -> Iterator[Result]:
        result = self._once(environment)
        if self._crashed(result) and result.cause != "import":
            result = self._once(environment)
        if self._crashed(result):
            result.outcome, result.signature = "skip", ""
            result.message = f"the job failed, which says nothing of its metrics: {result.message}"
        yield result

    def _crashed(self, result: Result) -> bool:
        unrelated = (
            result.failed
            and result.signature != METRIC_NOT_FINITE
            and result.cause not in ("machine", "memory")
        )
        return bool(self._metrics) and unrelated

    def _once(self, environment: Environment) -> Result:
        read, states = metrics.Readings(self._metrics), fingerprint.trainer_states(self._line)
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
                result = exit_status.judge(code, process.log, scratch.failures())
            result.seconds, result.log = time.monotonic() - started, process.log

            left = [file for file, _ in fingerprint.trainer_states(self._line) - states]
            result.warnings = _warnings(scratch, left)
            if self._metrics:
                read.read_states([*left, *scratch.output.rglob(fingerprint.TRAINER_STATE)])
                self._measure(result, read)
        return result

    def _measure(self, result: Result, read: metrics.Readings) -> None:
        """Whether finite values are right, only a baseline can say."""
        series = read.series
        missing = [name for name in self._metrics if name not in series]
        broken = {name: values.index(None) + 1 for name, values in series.items() if None in values}
        if broken and result.outcome != "skip":
            first = min(broken, key=broken.__getitem__)
            result.outcome, result.signature, result.cause = "mismatch", METRIC_NOT_FINITE, None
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
