"""What the end of the user's command says: 0 is good, 125 is untestable, the rest is bad."""

import re
import signal
from collections.abc import Sequence

from driftbisect.model.report import Result

CASE = "run"
UNTESTABLE = 125

_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.M)
# The first line that is not indented after a traceback's frames.
_EXCEPTION = re.compile(r'^  File ".*\n(?:[ \t].*\n)*(?:[\w<>]+\.)*(\w+)(?:: ?(.*))?$', re.M)
_IMPORTING = re.compile(r'-packages/\w+(/__init__)?\.py", line \d+, in <module>')
_MEMORY = re.compile(r"^MemoryError|out of memory|(can't|cannot) allocate memory", re.I)
_MACHINE = re.compile(
    r"No space left on device|Disk quota exceeded|busy or unavailable|Network is unreachable"
    r"|Temporary failure in name resolution|Name or service not known|no kernel image"
    r"|NVIDIA driver .* too old|CUDA_HOME (does not exist|environment variable is not set)"
    r"|does not match the version torch was compiled with|[Aa]ddress already in use"
)
_LOST_A_PEER = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|Broken pipe")
# How torchrun, deepspeed and accelerate report a worker's code. A negative one is a signal.
_REPORTED = re.compile(
    r"(?:^  exitcode  : |exits with return code = |^subprocess.CalledProcessError: .* exit status )"
    r"(-?\d+)|^subprocess.CalledProcessError: .* died with <Signals.\w+: (\d+)>",
    re.M,
)


def judge(code: int, output: str, ranks: Sequence[tuple[int, str]] = ()) -> Result:
    """`ranks` has the exit code and the traceback of those that failed, the earliest first."""
    if code not in (0, UNTESTABLE):
        code, output = _first_failure(code, _RANK_PREFIX.sub("", output), ranks)
    if code == 0:
        return Result(case=CASE, outcome="pass")
    if code == UNTESTABLE:
        return Result(case=CASE, outcome="skip", message=f"exit {UNTESTABLE}")

    result = Result(case=CASE, outcome="crash" if code > UNTESTABLE else "mismatch")
    result.signature = result.message = f"exit {code}"
    exception = ""
    if found := [match for match in _EXCEPTION.finditer(output) if not _of_a_launcher(match)]:
        kind, detail = found[-1].groups()
        exception = f"{kind}: {detail}"[:300] if detail else kind
        result.signature += f", {kind}"
        result.message += f", {exception}"
        if kind != "AssertionError":
            result.outcome = "crash"
        # Where one exception led to the next, the import may be in an earlier traceback.
        chain = re.split(r"(?<!:\n\n)Traceback \(most recent", output[: found[-1].end()])[-1]
        if _IMPORTING.search(chain):
            result.cause = "import"
    if code == 128 + signal.SIGKILL or _MEMORY.search(exception):
        result.cause = "memory"
    elif _MACHINE.search(exception):
        result.cause = "machine"
    return result


def _first_failure(code: int, output: str, ranks: Sequence[tuple[int, str]]) -> tuple[int, str]:
    """A launcher exits with a code of its own, and the other ranks fail only because one has."""
    launched = "exits with return code" in output or any(
        map(_of_a_launcher, _EXCEPTION.finditer(output))
    )
    if not launched:
        return code, output
    for rank_code, traceback in ranks:
        if not _LOST_A_PEER.search(traceback):
            return rank_code, traceback
    codes = [int(exited or f"-{killed}") for exited, killed in _REPORTED.findall(output)]
    # torchrun names its root cause last. Launchers end the others with SIGTERM.
    own = [c for c in reversed(codes) if c != -signal.SIGTERM and not (ranks and c == 1)]
    if not own:
        return code, output
    return (own[0] if own[0] > 0 else 128 - own[0]), ("" if ranks else output)


def _of_a_launcher(exception: re.Match[str]) -> bool:
    waited = exception[1] == "CalledProcessError" and "accelerate/commands/" in exception[0]
    return waited or exception[1] == "ChildFailedError"
