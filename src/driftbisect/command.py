"""The user's own command, as a single case: 0 is good, 125 is untestable, the rest is bad."""

import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import inputs
from .environments import Environment
from .hardware import Hardware
from .model import Result
from .processes import Process

CASE = "run"
TIMEOUT = 3600.0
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
    r"|does not match the version torch was compiled with"
)


class Command:
    def __init__(
        self, line: str, hardware: Hardware, timeout: float | None, outputs: Sequence[Path]
    ) -> None:
        self.hardware = hardware
        self.timeout = timeout or TIMEOUT
        self.needs: Mapping[str, Sequence[str]] = {CASE: ()}
        self._line = line
        self._fingerprint = inputs.fingerprint(line, outputs)

    def fingerprint(self, case: str) -> str:
        return self._fingerprint

    def file(self, case: str) -> str | None:
        return None

    def arguments(self, case: str) -> list[str]:
        return ["--run", self._line]

    def run(self, environment: Environment, cases: Sequence[str]) -> Iterator[Result]:
        env = environment.variables()
        if self.hardware.device == "cpu":
            env["CUDA_VISIBLE_DEVICES"] = ""
        started = time.monotonic()
        with Process(["/bin/sh", "-c", self._line], env) as process:
            code = process.wait(self.timeout)
        if process.timed_out:
            late = f"did not finish in {self.timeout:g} s"
            result = Result(case=CASE, outcome="hang", signature="hang", message=late)
        else:
            result = judge(code, process.log)
        result.seconds, result.log = time.monotonic() - started, process.log
        yield result


def judge(code: int, output: str) -> Result:
    if code == 0:
        return Result(case=CASE, outcome="pass")
    if code == UNTESTABLE:
        return Result(case=CASE, outcome="skip", message=f"exit {UNTESTABLE}")

    output = _RANK_PREFIX.sub("", output)
    result = Result(case=CASE, outcome="crash" if code > UNTESTABLE else "mismatch")
    result.signature = result.message = f"exit {code}"
    exception = ""
    if found := list(_EXCEPTION.finditer(output)):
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
