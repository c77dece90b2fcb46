"""Records how each Python process of the user's command ends.

A shell drops exit codes, as in `python train.py | tee log`. A launcher reports the failure that it
notices first, and the tracebacks of its ranks mingle.
"""

from __future__ import annotations

import os
import sys

from . import auditing, events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

PR_SET_PDEATHSIG = 1
# Where socketserver, socket, asyncio and uvicorn bind a server's socket. Libraries also bind one to
# find a free port, or to test for IPv6.
_SERVING = ("server_bind", "create_server", "bind_socket")


def watch() -> None:
    # The processes that this one starts inherit both variables, and so know what they are not.
    is_outermost = "DRIFTBISECT_NESTED" not in os.environ
    is_rank = "LOCAL_RANK" in os.environ and "DRIFTBISECT_RANK" not in os.environ
    os.environ["DRIFTBISECT_NESTED"] = "1"
    if is_rank:
        os.environ["DRIFTBISECT_RANK"] = os.environ["LOCAL_RANK"]
    if is_outermost:
        _continue_in_a_child()
        auditing.listen(["socket.bind"], _record_servers)
    else:
        events.add("child", _program())
    if is_rank:
        _record_failures("rank")
    else:
        _record_failures("outermost" if is_outermost else "nested")


def _record_servers(event: str, arguments: tuple[object, ...]) -> None:
    # Unlike a part of the job, a server may still be running when the job ends.
    if sys._getframe(2).f_code.co_name in _SERVING:
        events.add("server", os.getpid())


def _program() -> str:
    """Return the script or module that this process runs, or "-c" for code on the command line."""
    if sys.argv[0] == "-m":
        return " ".join(["-m", *_command_of(os.getpid())[-len(sys.argv) :][:1]])
    return sys.argv[0] if sys.argv[0] not in ("", "-") else "-c"


def _continue_in_a_child() -> None:
    """Fork, and return in the child. Only a parent can learn how a process ended in every case."""
    import ctypes
    import signal

    names = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGCHLD")
    awaited = {signal.Signals[name] for name in names}
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    parent, child = os.getpid(), os.fork()
    if child == 0:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)  # it was killed before that took effect
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
        return

    events.add("start", child, _program(), *_command_of(os.getppid()))
    ending = "exit"
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo != signal.SIGCHLD:
            if ending == "exit":
                sender = _command_of(received.si_pid)
                ending = "timeout" if sender and sender[0].endswith("timeout") else "stopped"
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            _end_alike(child, os.waitstatus_to_exitcode(status), ending)


def _command_of(process: int) -> list[str]:
    """Return the program and the arguments of another process, unless it has ended."""
    try:
        with open(f"/proc/{process}/cmdline", "rb") as file:  # noqa: PTH123
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def _end_alike(child: int, code: int, ending: str) -> NoReturn:
    """Record how the child ended, and end with the same code or signal."""
    import signal

    shell_code = code if code >= 0 else 128 - code
    events.add(ending, child, shell_code)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(shell_code)


def _record_failures(role: str) -> None:
    """Record an uncaught exception or a failing exit code at the moment that it happens."""
    process, program = os.getpid(), _program()

    def record(code: object, details: str = "") -> None:
        if code and os.getpid() == process:
            number = code % 256 if isinstance(code, int) else 1
            events.add("failure", process, role, program, number, details)

    usual_hook = sys.excepthook

    def excepthook(*exception: Any) -> None:
        import traceback

        record(1, "".join(traceback.format_exception(*exception)))
        usual_hook(*exception)

    def recorded(leave: Callable[[Any], Any]) -> Any:
        def record_and_leave(code: object = None) -> None:
            record(code)
            leave(code)

        return record_and_leave

    sys.excepthook = excepthook
    if role != "outermost":
        sys.exit, os._exit = recorded(sys.exit), recorded(os._exit)
