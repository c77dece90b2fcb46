"""Runs the user's own command as a single case."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import HOOK, Environment
from driftbisect.environments.recording import Recording
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.processes import Process
from driftbisect.model.flags import as_flags
from driftbisect.model.result import METRIC_NOT_FINITE, Result
from driftbisect.model.wording import Wording
from driftbisect.util import files, paths
from driftbisect.util.errors import UsageError
from driftbisect.util.text import some
from driftbisect.workloads.base import Case, Workload
from driftbisect.workloads.command import (
    exit_status,
    hidden_failures,
    job_secrets,
    metrics,
    private_copy,
    scratch,
    shell_line,
)
from driftbisect.workloads.command.cost.measured_run import MeasuredRun
from driftbisect.workloads.command.exit_status import CASE
from driftbisect.workloads.command.guarding import Guard
from driftbisect.workloads.command.leftovers import Leftovers
from driftbisect.workloads.command.miniature.run import Miniature
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.run_folder import RunFolder
from driftbisect.workloads.command.tracing.traced_run import Budget, add_trace
from driftbisect.workloads.command.what_ran import skip, verify_what_ran

TIMEOUT = 3600.0
_USE_THE_OUTPUT = "Write to $DRIFTBISECT_OUTPUT, which is each run's own."
_OR_TOUCH = f"{_USE_THE_OUTPUT} If it is an input, such as a download, `touch` it."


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
        # The files of earlier runs that the job has used. From then on, it runs without any.
        self._leftovers: list[str] = []
        # What guarded runs have created outside their folders.
        self._created: set[str] = set()
        self.hardware = hardware
        self.timeout = timeout or TIMEOUT
        self.job = options
        self._line = options.run or ""
        if not self._line.strip():
            raise UsageError("--run needs a command, such as --run 'python train.py'.")
        self.metrics = metrics.parse(options.metrics)
        self._outputs = outputs
        # They may lie outside the current folder, where `unfinished.py` sees no edit.
        scripts = [
            path for path in shell_line.paths_in(self._line) if path.suffix in (".py", ".sh")
        ]
        stamps = [files.stamp(str(path)) for path in scripts]
        job_secrets.learn_from_files(self._line, Path.cwd())  # a stored result may hold one
        guarded = [_hook_sources(), options] if options.is_guarded else []
        fingerprint = paths.digest(self._line, stamps, Path.cwd(), self.job.metrics, *guarded)
        wording = Wording(subject="a training job")
        self.cases = {
            CASE: Case(
                (),
                fingerprint,
                wording,
                is_seeded=options.is_traced,
                loads_saved_files=options.tiny,
            )
        }

    def flags(self, case: str) -> list[str]:
        return as_flags(self.job)

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        environment.unshare()
        result = self._run_afresh(environment, folders)
        if self._failed_before_its_metrics(result) and result.cause != "import":
            result = self._run_afresh(environment, folders)
        if self._failed_before_its_metrics(result):
            skip(result, f"the job failed, which says nothing of its metrics: {result.message}")
        yield result

    def _failed_before_its_metrics(self, result: Result) -> bool:
        """Return whether metrics are to be judged, and the command failed for another reason."""
        if not self.metrics or result.cause in ("machine", "memory"):
            return False
        return result.failed and result.signature != METRIC_NOT_FINITE

    def _run_afresh(self, environment: Environment, traces: TraceFolders) -> Result:
        """Run the job. If it uses what an earlier run left, run it again without that."""
        # A commit always runs in a copy of its own.
        may_copy = not environment.variant.commit
        in_a_copy = may_copy and (
            self._side_by_side or self.job.is_guarded or bool(self._leftovers)
        )
        result, used = self._run_once(environment, traces, in_a_copy)
        if used and may_copy and not in_a_copy:
            self._leftovers = used
            result, used = self._run_once(environment, traces, in_a_copy=True)
        if used:
            skip(result, f"the job uses {some(used, 2)}, which an earlier run wrote. {_OR_TOUCH}")
        elif self._leftovers:
            result.warnings += [
                f"The job uses {some(self._leftovers, 2)}, which an earlier run wrote. So it ran "
                f"in a copy of this folder, without the files of other runs. {_OR_TOUCH}"
            ]
        return result

    def _run_once(
        self, environment: Environment, traces: TraceFolders, in_a_copy: bool
    ) -> tuple[Result, list[str]]:
        """Return the result, and the files of earlier runs that it rests on."""
        variant = environment.variant
        leftovers = Leftovers(self._line, self._outputs, variant)
        with scratch.folder() as top:
            folder = RunFolder(top / "run", environment)
            if in_a_copy:
                folder.current = private_copy.make(top / "copy", leftovers.created)
            readings = metrics.Readings(self.metrics, self._line, folder.current)
            miniature = None
            if self.job.tiny:
                checkpoints = traces.saver / f"checkpoints-{_hook_sources()}"
                has_gpus = bool(self.hardware.gpus)
                miniature = Miniature(folder, self.job.tiny_length, checkpoints, has_gpus)
            measured = (
                MeasuredRun(folder.usage, self.job.seconds_to_follow) if self.job.cost else None
            )
            with leftovers.watching(folder.current, folder.recording, self.timeout):
                result, stopped = self._execute(top, folder, readings, miniature or measured)

            # After a failure, a file that the shell names may belong to a step that never ran.
            used = leftovers.used(with_the_shells=not (result.failed or variant.commit))
            if in_a_copy and result.failed:
                used += leftovers.missed(result.log)
            if used:
                return result, used
            verify_what_ran(result, self._line, folder.recording, leftovers.file_use, bool(stopped))
            if self._side_by_side and (shared := leftovers.shared(top)):
                reason = f"the job writes {some(shared, 2)}, as do the runs of --parallel beside it"
                skip(result, f"{reason}. {_USE_THE_OUTPUT}")
            if checkpoint := leftovers.resumed_from():
                result.warnings += [
                    f"The job resumed from {checkpoint}, so the steps before that were not tested."
                ]
            if self.metrics:
                readings.finish(result, folder.output)
            if self.job.is_traced and result.outcome == "pass":
                add_trace(result, folder.trace, traces.own, stopped, needs_a_model=self.job.trace)
            elif measured and result.outcome == "pass":
                measured.finish(result, stopped, environment, folder.current)
            elif stopped and result.outcome == "pass":
                skip(result, f"the job was stopped {stopped}")
            if miniature:
                miniature.finish(result)
        return result, []

    def _execute(
        self,
        top: Path,
        folder: RunFolder,
        readings: metrics.Readings,
        mode: Miniature | MeasuredRun | None,
    ) -> tuple[Result, str]:
        """Return the result, and when the job was stopped if it was."""
        variables, started = folder.variables() | self.hardware.gpu_variables(), time.monotonic()
        variables["DRIFTBISECT_GPUS"] = variables["CUDA_VISIBLE_DEVICES"]
        guard = (
            Guard(top, folder.scripts, self._created, self.job.tiny)
            if self.job.is_guarded
            else None
        )
        variables |= guard.variables(self.job.may_post_to) if guard else {}
        variables |= folder.tracing_variables() if self.job.is_traced else {}
        variables |= mode.variables if mode else {}
        variables |= job_secrets.hook_variables(variables)

        def reader(line: str) -> None:
            job_secrets.learn_from_output(line)
            if self.metrics:
                readings.read_line(line)

        shell = folder.shell(shell_line.with_sh_named(self._line))
        with (
            guard.watching(self._line, folder.current) if guard else contextlib.nullcontext(),
            Process(shell, variables, cwd=str(folder.current), reader=reader) as process,
        ):
            if guard:
                budget = Budget(folder.trace, self.job.seconds_to_follow)
                reasons = [guard.reason_to_stop, budget.reason_to_stop]
                if mode:
                    reasons.append(lambda: mode.look_at(process.descendants()))
                every = 0.25 if self.job.cost else 0.1  # asking takes time from a job that is timed
                process.stop_when(lambda: next(filter(None, (ask() for ask in reasons)), ""), every)
            code = process.wait(self.timeout)
        job_secrets.learn_from_processes(folder.recording)
        job_secrets.learn_from_files(self._line, folder.current)
        if process.stopped:
            result = Result(case=CASE, outcome="pass")
        elif process.timed_out:
            late = f"did not finish in {self.timeout:g} s"
            result = Result(case=CASE, outcome="hang", signature="hang", message=late)
        else:
            result = self._judge(code, process.log, folder.recording)
        result.seconds, result.log = time.monotonic() - started, process.log
        return result, process.stopped

    def _judge(self, code: int, log: str, recording: Recording) -> Result:
        """Judge by the exit code or, if that is 0, by a failure that the shell hid."""
        ranks = hidden_failures.of_ranks(recording)
        if code != 0:
            return exit_status.judge(code, log, ranks)
        failures = hidden_failures.find(recording, self._line, log)
        if first := next((one for one in failures if one.effect == "fails"), None):
            # The traceback may have gone into a file, or be followed by those of later steps.
            result = exit_status.judge(first.code, f"{log}\n{first.traceback}", ranks)
            result.warnings = [
                f"{first.description}, and the job hid that, as a pipe or a later step does. It "
                "counts as the job's result. If it is expected, write `{ PROGRAM || true; }`."
            ]
            return result
        result = exit_status.judge(code, log)
        if first := next((one for one in failures if one.effect == "not judged"), None):
            skip(result, f"{first.description}, and the job ignored that")
        else:
            result.warnings = [f"{one.description}, and the job went on." for one in failures[:3]]
        return result


@functools.cache
def _hook_sources() -> str:
    """Return a digest of the startup hook. Runs are compared only with those under the same one."""
    sources = [*sorted(HOOK.parents[1].rglob("*.py")), paths.CHECKS / "harness" / "shrinking.py"]
    return paths.digest([file.read_bytes() for file in sources])
