"""Runs the user's own command as a single case."""

import functools
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import HOOK, Environment
from driftbisect.environments.recording import Recording
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.processes import Process
from driftbisect.model.flags import as_flags
from driftbisect.model.result import METRIC_NOT_FINITE, Result
from driftbisect.util import files, paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.base import Workload
from driftbisect.workloads.command import (
    exit_status,
    hidden_failures,
    job_secrets,
    metrics,
    shell_line,
)
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.file_use import FileUse
from driftbisect.workloads.command.leftovers import Leftovers, require_no_shared_files
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.run_folder import RunFolder
from driftbisect.workloads.command.tracing import job_trace
from driftbisect.workloads.command.what_ran import verify_what_ran

TIMEOUT = 3600.0
NO_MODEL = "the command never called a torch model, so --trace has nothing to compare"


class Command(Workload):
    def __init__(
        self,
        options: CommandOptions,
        hardware: Hardware,
        timeout: float | None,
        outputs: Sequence[Path],
        side_by_side: bool = False,
    ) -> None:
        """`outputs` are the tool's own files. With `side_by_side`, several runs go on at once."""
        self._side_by_side = side_by_side
        self.hardware = hardware
        self.timeout = timeout or TIMEOUT
        self.needs: Mapping[str, Sequence[str]] = {CASE: ()}
        self.options = options
        self._line = options.run or ""
        if not self._line.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        self.metrics = metrics.parse(options.metrics)
        self._outputs = outputs
        # They may lie outside the current folder, where `unfinished.py` sees no edit.
        scripts = [
            path for path in shell_line.paths_in(self._line) if path.suffix in (".py", ".sh")
        ]
        self._scripts = paths.digest([files.stamp(str(path)) for path in scripts])
        job_secrets.learn_from_files(self._line, Path.cwd())  # a stored result may hold one

    def fingerprint(self, case: str) -> str:
        tracing = [_tracer_sources()] if self.options.trace else []
        return paths.digest(self._line, self._scripts, Path.cwd(), self.options.metrics, *tracing)

    def file(self, case: str) -> str | None:
        return None

    def flags(self, case: str) -> list[str]:
        return as_flags(self.options)

    def is_seeded(self, case: str) -> bool:
        return self.options.trace

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        environment.unshare()
        result = self._run_once(environment, folders.own)
        if self._failed_before_its_metrics(result) and result.cause != "import":
            result = self._run_once(environment, folders.own)
        if self._failed_before_its_metrics(result):
            result.outcome, result.signature = "skip", ""
            result.message = (
                f"the command failed, which says nothing of its metrics: {result.message}"
            )
        yield result

    def _failed_before_its_metrics(self, result: Result) -> bool:
        """Return whether metrics are to be judged, and the command failed for another reason."""
        if not self.metrics or result.cause in ("machine", "memory"):
            return False
        return result.failed and result.signature != METRIC_NOT_FINITE

    def _run_once(self, environment: Environment, traces: Path) -> Result:
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
            folder = RunFolder(Path(scratch).resolve(), environment)
            readings = metrics.Readings(self.metrics, self._line, folder.current)
            with Leftovers(self._line, self._outputs) as leftovers:
                result = self._execute(folder, readings)

            file_use, was_stopped = FileUse(folder.recording), job_trace.is_complete(folder.trace)
            verify_what_ran(result, self._line, folder.recording, file_use, was_stopped)
            result.warnings += leftovers.verify(file_use)
            if self._side_by_side:
                require_no_shared_files(file_use)
            if self.metrics:
                readings.finish(result, folder.output)
            if self.options.trace and result.outcome == "pass":
                if name := job_trace.collect(folder.trace, traces):
                    result.trace = f"{traces.name}/{name}"
                else:
                    result.outcome, result.message = "skip", NO_MODEL
        return result

    def _execute(self, folder: RunFolder, readings: metrics.Readings) -> Result:
        variables, started = folder.variables() | self.hardware.gpu_variables(), time.monotonic()
        variables["DRIFTBISECT_GPUS"] = variables["CUDA_VISIBLE_DEVICES"]
        if self.options.trace:
            variables |= folder.tracing_variables()
        variables |= job_secrets.hook_variables(variables)

        def reader(line: str) -> None:
            job_secrets.learn_from_output(line)
            if self.metrics:
                readings.read_line(line)

        shell = ["/bin/sh", "-c", self._line]
        with Process(shell, variables, cwd=str(folder.current), reader=reader) as process:
            if self.options.trace:
                process.stop_when(lambda: job_trace.is_complete(folder.trace))
            code = process.wait(self.timeout)
        job_secrets.learn_from_files(self._line, folder.current)
        job_secrets.learn_from_processes(folder.recording)
        if process.stopped:
            result = Result(case=CASE, outcome="pass")
        elif process.timed_out:
            late = f"did not finish in {self.timeout:g} s"
            result = Result(case=CASE, outcome="hang", signature="hang", message=late)
        else:
            result = self._judge(code, process.log, folder.recording)
        result.seconds, result.log = time.monotonic() - started, process.log
        return result

    def _judge(self, code: int, log: str, recording: Recording) -> Result:
        """Judge by the exit code or, if that is 0, by a failure of Python that the shell hid."""
        ranks = hidden_failures.of_ranks(recording)
        if code != 0:
            return exit_status.judge(code, log, ranks)
        failures = hidden_failures.find(recording, self._line)
        if first := next((failure for failure in failures if failure.counts), None):
            # The traceback may have gone into a file, or be followed by those of later steps.
            result = exit_status.judge(first.code, f"{log}\n{first.traceback}", ranks)
            failures = [first]
        else:
            result = exit_status.judge(code, log)
        result.warnings = [failure.warning for failure in failures[:3]]
        return result


@functools.cache
def _tracer_sources() -> str:
    """Return a digest of the tracer. Traces are compared only with those of the same one."""
    sources = sorted((HOOK.parents[1] / "tracing").glob("*.py"))
    return paths.digest([file.read_bytes() for file in sources])
