"""Runs one command, and kills everything that it started when it ends or standard input closes.

The tool holds the other end of that pipe, so the processes end even if the tool is killed.
The first line of input is the command, its environment and its folder, as JSON.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading

PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    command, env, cwd = json.loads(sys.stdin.readline())
    if sys.platform == "linux":
        # Orphans become our children, so that a daemon cannot slip away.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(
        command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, start_new_session=True
    )

    def kill_at_end_of_input() -> None:
        sys.stdin.read()
        child.kill()

    threading.Thread(target=kill_at_end_of_input, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    code = child.wait()
    with contextlib.suppress(ChildProcessError):  # there is none left
        os.waitpid(-1, os.WNOHANG)
        kill_descendants()
    os._exit(code if code >= 0 else 128 - code)


def kill_descendants() -> None:
    import psutil  # takes longer than most commands do

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.1)


if __name__ == "__main__":
    main()
