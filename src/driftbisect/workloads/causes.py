"""Decides whether the machine caused a failure, for the checks and for the user's command alike.

Such a failure says nothing about a release. So it is never a skip, never stored and never a
finding: a case that ran out of memory is tried again, and any other ends the run.

The decision rests on the exception that ended a process, and never on words elsewhere in its log.
A command may well print "connection refused", retry, and then fail for another reason.
"""

import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from driftbisect.model.result import Result
from driftbisect.workloads import tracebacks
from driftbisect.workloads.tracebacks import Raised

OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class MachineFault:
    cause: Literal["memory", "machine"]
    # The error that shows it, and what to do about it where that is not plain.
    message: str


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_MEMORY = _any_of(
    r"^\w*MemoryError",
    r"out of memory",
    r"(can't|cannot) allocate memory",
    r"_ALLOC_FAILED",
    r"std::bad_alloc",
    r"worker \(pid \d+\) is killed by signal: Killed",
)
_GPU = _any_of(
    r"CUDA (error: )?unknown error",
    r"invalid device ordinal",
    r"busy or unavailable",
    r"GPU (is lost|has fallen off the bus)",
    r"Unable to determine the device handle",
    r"uncorrectable (ECC|NVLink)",
    r"No CUDA GPUs|no CUDA-capable device",
    r"no kernel image",
    # The driver.
    r"no NVIDIA driver",
    r"driver .*(too old|insufficient)",
    r"Driver/library version mismatch",
    r"unsupported display driver|forward compatibility was attempted",
    r"CUDA driver initialization failed|system not yet initialized",
    r"libcuda\.so[.\d]*: cannot open",
    # NCCL, whose "system error" is a failed call to the operating system.
    r"ncclSystemError|unhandled system error",
    r"shared memory segment|/dev/shm/nccl",
)
_DISK = _any_of(
    r"No space left on device",
    r"Disk quota exceeded",
    r"Input/output error",
    r"Stale file handle",
    r"Too many open files",
    r"out of shared memory",
    r"PytorchStreamWriter failed writing",
)
_NETWORK = _any_of(
    r"Network is (unreachable|down)|No route to host",
    r"Temporary failure in name resolution|Name or service not known|Could not resolve host",
    r"Connection (refused|timed out)|Failed to connect to",
    r"(read|connect|handshake|operation) timed out",
    r"Address already in use|EADDRINUSE",
    r"We couldn't connect to",
    # A server that is down or busy, as urllib, requests, httpx, aiohttp, curl and git report it.
    r"(HTTP Error|Server error|Client error|ResponseError:|returned error:) '?(5\d\d|429|408)\b",
    r"\b(5\d\d Server|429 Client|408 Client) Error",
    r"too many (5\d\d|429) error responses",
    r"^(ConnectError|ConnectTimeout|ReadTimeout|ReadTimeoutError|ServerDisconnectedError)\b",
    r"^(RemoteDisconnected|IncompleteRead|ChunkedEncodingError|ProxyError)\b",
    r"^(Connection(Reset|Refused|Aborted)?Error|(URLError|TimeoutError|timeout): .*timed out>?$)",
)
# Build scripts report these with any type of exception, an AssertionError too.
_TOOLCHAIN = _any_of(
    r"CUDA_HOME (does not exist|environment variable is not set)",
    r"No such file.*/nvcc",
    r"does not match the version torch was compiled with",
    r"Unsupported gpu architecture|unsupported GNU version",
    r"Python\.h: No such file",
    r"Killed signal terminated program",
    r"Command '\['which', '\S*\+\+'\]'|\+\+: not found",
    r"Ninja is required to load",
)
_TOOLCHAIN_ADVICE = "Compiling an op needs a C++ compiler, ninja, and the nvcc of torch's CUDA."
_IN_A_BUILD = re.compile(r"op_builder|cpp_extension")

# Bugs in a library's kernels. They break the CUDA context, so later errors look like a broken GPU.
_KERNEL_BUG = _any_of(
    r"illegal (memory access|instruction)", r"device-side assert", r"misaligned address"
)
_COLLECTIVE = _any_of("gloo", "nccl")
_PEER_IS_GONE = _any_of(r"(closed|reset) by|remote process exited|Broken pipe|Connection refused")
# These come from a program's own logic, whatever their message quotes.
_OF_THE_PROGRAM = re.compile(
    r"(Assertion|Attribute|Index|Key|Name|NotImplemented|Syntax|Type|Value)Error|Failed"
)
# The errors that fill several lines, with the reason after the first.
_LONG_MESSAGE = re.compile(r"NCCL (communicator )?error|Error building extension", re.I)
MOST_LINES_OF_A_MESSAGE = 12

# How a failure is reported without a Python traceback: by an uncaught C++ exception, by pytest,
# and in the last line of a program such as curl or cp.
_ABORTED = re.compile(r"^terminate called after .*\n\s*what\(\): +(.*)((?:\n.+){0,12})", re.M)
_IN_PYTEST = re.compile(r"^E {2,}((?:\w+\.)*\w+(?:Error|Exception|Timeout)): (.*)", re.M)
_LAST_LINE = re.compile(r"(?!warn|info|debug|note|fail)([\w./-]+): (.*)", re.I)


def classified(answer: Mapping[str, Any]) -> Result:
    """Return the result that one of the harness's answers stands for, with its cause set."""
    result = Result(**answer)
    facts = answer.get("facts") or {}
    # Without facts, the log is no evidence: it also holds the errors that the harness has excused.
    if result.outcome == "pass" or not any(facts.values()):
        return result
    parsed = [tracebacks.parse(text) for text in facts.get("tracebacks", [])]
    exceptions = [printed[-1] for printed in parsed if printed]
    fault = machine_fault(facts.get("exit_code", 1), exceptions, result.log)
    if fault:
        result.outcome, result.cause, result.message = "crash", fault.cause, fault.message
        if fault.cause == "memory":
            result.signature = OUT_OF_MEMORY
        elif not result.signature:
            result.signature = "machine failure"
    return result


def machine_fault(exit_code: int, exceptions: Sequence[Raised], log: str) -> MachineFault | None:
    """Return what was wrong with the machine, or None if a library or our own code is to blame.

    `exceptions` are those that ended the processes, one for each. The exit code is a shell's.
    """
    if exit_code == 128 + signal.SIGKILL:
        return MachineFault("memory", "killed, as the kernel does when memory runs out")
    exceptions = exceptions or _reported_otherwise(exit_code, log)
    if any(_KERNEL_BUG.search(_text(e)) for last in exceptions for e in last.chain):
        return None
    for last in exceptions:
        for exception in _with_its_causes(last):
            if fault := _fault_in(exception, log):
                return fault
    return None


def _with_its_causes(exception: Raised) -> Iterator[Raised]:
    """Yield the exception, and the earlier ones that it only passes on.

    A mistake in the code that handles an exception is no consequence of that exception.
    """
    for link in exception.chain:
        yield link
        if not link.caused_by_earlier and _OF_THE_PROGRAM.fullmatch(link.name):
            return


def _fault_in(exception: Raised, log: str) -> MachineFault | None:
    if problem := _toolchain_problem(exception, log):
        return MachineFault("machine", f"{problem}. {_TOOLCHAIN_ADVICE}")
    if _OF_THE_PROGRAM.fullmatch(exception.name) or _is_between_processes(exception):
        return None
    text = _text(exception)
    message = text.splitlines()[0][:300]
    if _MEMORY.search(text):
        return MachineFault("memory", message)
    if _GPU.search(text) or _DISK.search(text) or _NETWORK.search(text):
        return MachineFault("machine", message)
    return None


def _toolchain_problem(exception: Raised, log: str) -> str | None:
    if _OF_THE_PROGRAM.fullmatch(exception.name) and not _IN_A_BUILD.search(exception.frames):
        return None
    text = _text(exception)
    if "Error building extension" in text:
        text += exception.following + log  # the compiler's own words are in one of these
    found = _TOOLCHAIN.search(text)
    return found[0] if found else None


def _text(exception: Raised) -> str:
    """Return the exception's name and message."""
    lines = [f"{exception.name}: {exception.summary}" if exception.summary else exception.name]
    if _LONG_MESSAGE.search(exception.summary):
        lines += exception.following.splitlines()[1:MOST_LINES_OF_A_MESSAGE]
    return "\n".join(lines)


def _is_between_processes(exception: Raised) -> bool:
    """Return whether a connection to another rank or worker broke, as when that one crashes."""
    if exception.name.startswith("Connection"):
        last_frame = exception.frames.rpartition('  File "')[2]
        return "/multiprocessing/" in last_frame
    text = _text(exception)
    return bool(_COLLECTIVE.search(text) and _PEER_IS_GONE.search(text))


def _reported_otherwise(exit_code: int, log: str) -> list[Raised]:
    """Return the error of a process that ended without a Python traceback, if it printed one."""
    if exit_code == 128 + signal.SIGABRT:
        return [Raised("abort", *found) for found in _ABORTED.findall(log)]
    if exit_code > 128:
        return []
    if in_pytest := _IN_PYTEST.findall(log):
        return [Raised(*in_pytest[-1])]
    last = _LAST_LINE.fullmatch(log.rstrip().rpartition("\n")[2])
    return [Raised(last[1], last[2])] if last else []
