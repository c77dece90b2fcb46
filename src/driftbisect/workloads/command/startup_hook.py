"""Runs at the start of each Python process of the user's command, inside the stack.

A launcher reports the failure that it notices first, and the ranks' tracebacks mingle. So each rank
leaves a file, named by the time, with its exit code and then any traceback.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any


def watch_rank(folder: str) -> None:
    pid, usual_hook = os.getpid(), sys.excepthook

    def record(code: object, details: str = "") -> None:
        if code and os.getpid() == pid:
            with open(f"{folder}/{time.time_ns()}-{pid}.failure", "wb") as file:  # noqa: PTH123
                text = f"{code % 256 if isinstance(code, int) else 1}\n{details}"
                file.write(text.encode(errors="replace"))

    def hook(*exception: Any) -> None:
        import traceback

        record(1, "".join(traceback.format_exception(*exception)))
        usual_hook(*exception)

    def recorded(leave: Callable[[Any], Any]) -> Any:
        def record_and_leave(code: object = None) -> None:
            record(code)
            leave(code)

        return record_and_leave

    sys.excepthook, sys.exit, os._exit = hook, recorded(sys.exit), recorded(os._exit)


if scratch := os.environ.get("DRIFTBISECT_SCRATCH"):
    os.close(os.open(f"{scratch}/started", os.O_CREAT))
    # What a rank starts inherits its variables, and is no rank.
    if "LOCAL_RANK" in os.environ and "DRIFTBISECT_RANK" not in os.environ:
        os.environ["DRIFTBISECT_RANK"] = os.environ["LOCAL_RANK"]
        watch_rank(scratch)
