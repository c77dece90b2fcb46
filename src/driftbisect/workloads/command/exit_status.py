"""Turns the exit code and output of the user's command into a result.

As for `git bisect run`, 0 is a pass, 125 is a skip, and any other code is a failure.
"""

import re
import signal
from collections.abc import Sequence

from driftbisect.model.result import Result
from driftbisect.workloads import causes, tracebacks
from driftbisect.workloads.command import signatures
from driftbisect.workloads.tracebacks import Raised

CASE = "run"
UNTESTABLE = 125

# A frame in which an installed package is being imported.
_IMPORTING = re.compile(r'-packages/\w+(/__init__)?\.py", line \d+, in <module>')
# The traceback of an uncaught exception starts at the top level of the script.
_FROM_THE_TOP = re.compile(r'  File ".*", line \d+, in (<module>|_run_module_as_main)')
_FRAME = re.compile(r'^  File "(.*)", line \d+, in (.*)', re.M)
LINES_AFTER_A_FATAL_ERROR = 5
_LOST_A_PEER = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe")
# How torchrun, deepspeed and accelerate report a rank's exit code. A negative one is a signal.
_REPORTED = re.compile(
    r"(?:^  exitcode  : |exits with return code = |^subprocess.CalledProcessError: .* exit status )"
    r"(-?\d+)|^subprocess.CalledProcessError: .* died with <Signals.\w+: (\d+)>",
    re.M,
)


def judge(code: int, output: str, ranks: Sequence[tuple[int, str]] = ()) -> Result:
    """Return the result of one run of the command.

    `ranks` holds the exit code and the traceback of each rank that failed, the earliest first.
    """
    output = tracebacks.without_rank_prefixes(output)
    own_output = output
    if code not in (0, UNTESTABLE):
        code, own_output = _first_failure(code, output, ranks)
    if code == 0:
        return Result(case=CASE, outcome="pass")
    if code == UNTESTABLE:
        return Result(case=CASE, outcome="skip", message=f"exit {UNTESTABLE}")

    result = Result(case=CASE, outcome="crash" if code > UNTESTABLE else "mismatch")
    result.signature = result.message = f"exit {code}"
    printed = [found for found in tracebacks.parse(own_output) if not _is_a_launchers(found)]
    if printed:
        _add_exception(result, printed[-1])
    elif code < UNTESTABLE:
        result.signature += f": {signatures.of_output(own_output)}"
    if fault := causes.machine_fault(code, _fatal(printed), output):
        result.outcome, result.cause = "crash", fault.cause
        result.message = f"exit {code}, {fault.message}"
    return result


def _fatal(printed: list[Raised]) -> list[Raised]:
    """Return the exception that ended the command, if one did. Others were only logged."""
    uncaught = [exception for exception in printed if _FROM_THE_TOP.match(exception.frames)]
    if uncaught:
        return uncaught[-1:]
    # A script may also catch an exception, print it and exit.
    if printed and printed[-1].following.strip().count("\n") < LINES_AFTER_A_FATAL_ERROR:
        return printed[-1:]
    return []


def _add_exception(result: Result, exception: Raised) -> None:
    text = f"{exception.name}: {exception.summary}" if exception.summary else exception.name
    result.message += f", {text[:300]}"
    if frames := _FRAME.findall(exception.frames):
        file, function = frames[-1]
        package = file.partition("-packages/")[2].partition("/")[0]
        result.raised_in = f"{package}:{function}" if package else function
    details = signatures.of_exception(exception, result.raised_in)
    result.signature += f", {exception.name}: {details}"
    if exception.name != "AssertionError":
        result.outcome = "crash"
    if any(_IMPORTING.search(link.frames) for link in exception.chain):
        result.cause = "import"


def _first_failure(code: int, output: str, ranks: Sequence[tuple[int, str]]) -> tuple[int, str]:
    """Return the exit code and output of the process that failed first.

    A launcher exits with a code of its own, and the other ranks fail only because one has.
    """
    from_a_launcher = any(map(_is_a_launchers, tracebacks.parse(output)))
    if not from_a_launcher and "exits with return code" not in output:
        return code, output
    for rank_code, traceback in ranks:
        if not _LOST_A_PEER.search(traceback):
            return rank_code, traceback

    # The first rank left no record, so it was killed. torchrun names the root cause last.
    for exited, killed in reversed(_REPORTED.findall(output)):
        reported = int(exited) if exited else -int(killed)
        ended_by_the_launcher = reported == -signal.SIGTERM
        lost_a_peer = reported == 1 and bool(ranks)
        if not ended_by_the_launcher and not lost_a_peer:
            shell_code = reported if reported > 0 else 128 - reported
            # The tracebacks in the output would be those of the ranks that lost their peer.
            return shell_code, "" if ranks else output
    return code, output


def _is_a_launchers(exception: Raised) -> bool:
    """Return whether the exception only reports that a rank has failed."""
    if exception.name == "CalledProcessError":
        return "accelerate/commands/" in exception.frames
    return exception.name == "ChildFailedError"
