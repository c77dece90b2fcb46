"""Runs one command, and kills everything that it started when it ends or standard input closes.

The tool holds the other end of that pipe, so the processes end even if the tool is killed. The
input is the command, its environment variables and its folder, in the format of `marshal`.

This script starts once for every child of the tool, so it imports only modules that load quickly.
"""

import _thread
import ctypes
import marshal
import os
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
NOT_FOUND = 127


def main() -> None:
    command, variables, folder = marshal.load(sys.stdin.buffer)
    # Orphans become our children, so that a daemon cannot slip away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = start(command, variables, folder)

    def kill_at_end_of_input() -> None:
        os.read(0, 1)
        kill(child)

    _thread.start_new_thread(kill_at_end_of_input, ())
    signal.signal(signal.SIGTERM, lambda *_: kill(child))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill_descendants()
    os._exit(code if code >= 0 else 128 - code)


def start(command: list[str], variables: dict[str, str], folder: str | None) -> int:
    """Start the command in a session of its own and with no input. Return its process id."""
    if child := os.fork():
        return child
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if folder:
            os.chdir(folder)
        os.execvpe(command[0], command, variables)
    except (OSError, ValueError) as error:
        print(f"Cannot start {command[0]}: {error}", file=sys.stderr, flush=True)
    os._exit(NOT_FOUND)


def kill(process: int) -> None:
    """Kill the process, unless it has ended or belongs to another user."""
    try:
        os.kill(process, signal.SIGKILL)
    except OSError:
        return


def kill_descendants() -> None:
    """Kill our children until none is left. The children of each become ours when it dies."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in children():
                    kill(child)
                os.wait()
    except ChildProcessError:
        return


def children() -> list[int]:
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{process}/stat", "rb") as status:  # noqa: PTH123
                parent = status.read().rpartition(b")")[2].split()[1]
        except (OSError, IndexError):
            continue  # it has just ended
        if int(parent) == os.getpid():
            found.append(int(process))
    return found


if __name__ == "__main__":
    main()
