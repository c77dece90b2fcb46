"""Finds the Python processes that failed in a command which exited with 0 all the same.

That happens in `python train.py | tee log`, and in a script without `set -e`. Such a failure is the
command's result, unless the command shows that it expects one.
"""

import signal
from dataclasses import dataclass

from driftbisect.environments.recording import Recording
from driftbisect.util.redact import without_secrets
from driftbisect.workloads.command import shell_line

# The exit code of the `timeout` program.
TIMED_OUT = 124


@dataclass(frozen=True)
class Failure:
    # The script or the module, or "-c" for code on the command line.
    program: str
    code: int
    traceback: str
    # Whether it is the command's result. If not, the command may have expected it.
    counts: bool

    @property
    def warning(self) -> str:
        exception = self.traceback.strip().rpartition("\n")[2][:200]
        ended = f"`python {self.program.rpartition('/bin/')[2]}` ended with exit code {self.code}"
        ended += f" ({exception})" if exception else ""
        if self.counts:
            return (
                f"{ended}, and the command hid that, as a pipe or a later step does. It counts as "
                "the command's result. If that failure is expected, put `|| true` right after it."
            )
        return f"{ended}, and the command went on. Unless you meant that, its pass proves nothing."


def find(recording: Recording, line: str) -> list[Failure]:
    """Return the failures in the order in which the processes ended. `line` is the command."""
    starts = {process: rest for _, process, *rest in recording.events("start")}
    exits = [
        (process, TIMED_OUT if kind == "timeout" else int(code))
        for kind, process, code in recording.events("exit", "timeout")
        if process in starts
    ]
    recorded = _failures(recording)
    tracebacks = {process: traceback for _, process, _, _, _, traceback in recorded}

    failures = []
    for position, (process, code) in enumerate(exits):
        program, *its_shell = starts[process]
        traceback = tracebacks.get(process, "")
        # What reads its output has stopped early, as `head` and `grep -q` do.
        lost_its_reader = code == 128 + signal.SIGPIPE or "\nBrokenPipeError" in traceback
        if code == 0 or lost_its_reader:
            continue
        passed_later = {starts[later][0] for later, its_code in exits[position:] if its_code == 0}
        scripts = shell_line.scripts([line, *its_shell])
        is_expected = any(shell_line.handles_failure(script, program) for script in scripts)
        if is_expected and passed_later and program == "-c":
            continue  # it only asked something, as `if python -c 'import apex'` does
        failures.append(Failure(program, code, traceback, counts=not is_expected))
    # A Python program that starts another one decides for itself what a failure means.
    for _, _, role, program, number, traceback in recorded:
        if role != "outermost" and program != "-c" and not failures:
            failures.append(Failure(program, int(number), traceback, counts=False))
    return failures


def left_running(recording: Recording) -> list[str]:
    """Return the programs that had not ended when the command did."""
    ended = {process for _, process, _ in recording.events("exit", "stopped", "timeout")}
    starts = recording.events("start")
    return [program for _, process, program, *_ in starts if process not in ended]


def of_ranks(recording: Recording) -> list[tuple[int, str]]:
    """Return the exit code and the traceback of each rank that failed, the earliest first."""
    failures = _failures(recording)
    return [(int(code), text) for _, _, role, _, code, text in failures if role == "rank"]


def _failures(recording: Recording) -> list[list[str]]:
    """Return the failure events. Secrets go first, since a part of one is not recognised."""
    return [list(map(without_secrets, event)) for event in recording.events("failure")]
