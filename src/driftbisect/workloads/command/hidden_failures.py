"""Finds what failed in a job that exited with 0 all the same.

That happens in `python train.py | tee log`, and in a script without `set -e`. Such a failure is the
job's result, unless the job shows that it expects one.
"""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from driftbisect.environments.recording import Recording
from driftbisect.workloads.command import shell_line

# The exit code of the `timeout` program.
TIMED_OUT = 124
# That of a program whose reader has stopped early, as `head` and `grep -q` do.
LOST_ITS_READER = 128 + signal.SIGPIPE
_LAUNCHER = re.compile(r"torchrun|torch\.distributed|deepspeed|accelerate")
_STARTS_THE_JOB = re.compile(rf"python|\.(py|sh)\b|{_LAUNCHER.pattern}")
# It exits with 1 if it leaves no line, which is no fault.
_FILTER = re.compile(r"[ef]?grep\s(.*\s)?(-[a-zA-Z]*v|--invert-match)")
# What multiprocessing and threading print. The program learns of it only if it asks.
_FAILED_WORKER = re.compile(
    r"^(?:Process|Exception in thread) .*:\nTraceback .*\n((?: .*\n)+)(.*)", re.M
)
_USERS_FRAME = re.compile(r'^  File "(?!.*/lib(64)?/python|<frozen)', re.M)


@dataclass(frozen=True)
class Failure:
    # The program, as a message names it.
    program: str
    code: int
    traceback: str
    # Whether it is the job's result, leaves the job with no result, or was expected.
    effect: Literal["fails", "not judged", "expected"]

    @property
    def description(self) -> str:
        exception = self.traceback.strip().rpartition("\n")[2][:200]
        ended = f"{self.program} ended with exit code {self.code}"
        return f"{ended} ({exception})" if exception else ended


def find(recording: Recording, line: str, log: str) -> list[Failure]:
    """Return the failures. `line` is the job's command line, and `log` its output."""
    return [*_of_python(recording, line), *_of_pipes(recording), *_of_children(recording, log)]


def left_running(recording: Recording) -> list[str]:
    """Return the programs that had not ended when the job did, apart from servers beside it."""
    ended = {process for _, process, _ in recording.events("exit", "stopped", "timeout")}
    servers = {process for _, process in recording.events("server")} if ended else set()
    return [
        _name(program)
        for _, process, program, *_ in recording.events("start")
        if process not in ended and (process not in servers or _LAUNCHER.search(program))
    ]


def of_ranks(recording: Recording) -> list[tuple[int, str]]:
    """Return the exit code and the traceback of each rank that failed, the earliest first."""
    failures = recording.events("failure")
    return [(int(code), text) for _, _, role, _, code, text in failures if role == "rank"]


def _of_python(recording: Recording, line: str) -> Iterator[Failure]:
    """Yield the failures of the Python programs that a shell started, the earliest first."""
    starts = {process: rest for _, process, *rest in recording.events("start")}
    exits = [
        (process, TIMED_OUT if kind == "timeout" else int(code))
        for kind, process, code in recording.events("exit", "timeout")
        if process in starts
    ]
    tracebacks = {process: text for _, process, _, _, _, text in recording.events("failure")}
    has_done_any_work = any(code == 0 and starts[process][0] != "-c" for process, code in exits)

    for position, (process, code) in enumerate(exits):
        program, *its_shell = starts[process]
        traceback = tracebacks.get(process, "")
        if code in (0, LOST_ITS_READER) or "\nBrokenPipeError" in traceback:
            continue
        scripts = shell_line.scripts([line, *its_shell])
        if not any(shell_line.handles_failure(one, program, traceback) for one in scripts):
            yield Failure(_name(program), code, traceback, "fails")
        elif program == "-c" and any(later == 0 for _, later in exits[position:]):
            continue  # it only asked something, as `if python -c 'import apex'` does
        elif not has_done_any_work and any(shell_line.drops(one, program) for one in scripts):
            yield Failure(_name(program), code, traceback, "not judged")
        else:
            yield Failure(_name(program), code, traceback, "expected")


def _of_pipes(recording: Recording) -> Iterator[Failure]:
    """Yield the failures of other programs in a pipe that ran Python, or came after all of it."""
    events = recording.events("start", "exit", "pipe")
    for position, (kind, *fields) in enumerate(events):
        if kind != "pipe" or not _is_the_users(fields[0]):
            continue
        _, depth, statuses, recent = fields
        codes = list(map(int, statuses.split()))
        # A stage in braces has no text.
        commands = ([""] * len(codes) + recent.split("\x1f")[:-1])[-len(codes) :]
        # A subshell may only fetch a value, as in $(grep accuracy log | tail -n 1).
        is_last = depth == "0" and all(later[0] != "start" for later in events[position:])
        if not (is_last or any(map(_STARTS_THE_JOB.search, commands))):
            continue
        exits = [event[2] for event in events[:position] if event[0] == "exit"]
        for command, code in zip(commands, codes, strict=True):
            # A failure of Python has been judged already.
            is_pythons = [str(code)] == exits[-1:] and _STARTS_THE_JOB.search(command or "python")
            is_filter = code == 1 and _FILTER.match(command)
            if code not in (0, LOST_ITS_READER) and not is_pythons and not is_filter:
                name = f"`{command[:80]}`" if command else "A step of a pipe"
                yield Failure(name, code, "", "fails")


def _of_children(recording: Recording, log: str) -> Iterator[Failure]:
    """Yield the crashes in what Python started, which it may not have noticed."""
    events = recording.events("failure", "child")
    for position, (kind, *fields) in enumerate(events):
        if kind == "child" or fields[1] == "outermost" or fields[2] == "-c":
            continue
        _, _, program, code, traceback = fields
        was_tried_again = ["child", program] in events[position:]
        is_lost = traceback and not was_tried_again and "-packages/" not in program
        yield Failure(_name(program), int(code), traceback, "not judged" if is_lost else "expected")
    for frames, exception in _FAILED_WORKER.findall(log):
        if _USERS_FRAME.search(frames):
            yield Failure("A thread or process of the job", 1, exception, "not judged")


def _is_the_users(script: str) -> bool:
    """Return False for the shell functions of tools such as conda. The command line has no name."""
    is_a_tools = re.search(r"^/(usr|opt|etc)/|/\.\w|/profile\.d/", script)
    return not is_a_tools or f"{Path.cwd()}/" in script


def _name(program: str) -> str:
    return f"`python {program.rpartition('/bin/')[2]}`"
