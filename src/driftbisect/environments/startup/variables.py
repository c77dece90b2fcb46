"""Records where a job may have got a secret from: its own variables, and the files that it opens.

`workloads/command/job_secrets.py` decides which of them are secrets.
"""

from __future__ import annotations

import os
import sys
from binascii import crc32

from . import auditing, events

# A job that opens more files than this is reading a data set.
MOST_FILES = 2000
_NO_SECRETS = ("/proc/", "/sys/", os.path.dirname(os.__file__))  # noqa: PTH120
_opened: set[str] = set()


def checksum(name: str, value: str) -> str:
    """Return what identifies a variable and its value, without showing either."""
    return str(crc32(os.fsencode(f"{name}={value}")))


def watch() -> None:
    # The variables that we passed on are known already, and are better kept off the disk.
    inherited = set(os.environ["DRIFTBISECT_INHERITED"].split())
    for name, value in os.environ.items():
        if checksum(name, value) not in inherited and not name.startswith("DRIFTBISECT_"):
            events.add("variable", name, value)
    events.add("arguments", *sys.argv[1:])
    auditing.listen(["os.putenv", "open"], _on_event)


def _on_event(event: str, arguments: tuple[str, ...]) -> None:
    try:
        if event == "os.putenv":
            events.add("variable", *map(os.fsdecode, arguments))
        elif len(_opened) < MOST_FILES:
            _on_open(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
    except Exception:
        # As for a descriptor. An error here would become one of the user's program.
        return


def _on_open(path: str) -> None:
    if path not in _opened and "-packages/" not in path and not path.startswith(_NO_SECRETS):
        _opened.add(path)
        events.add("opened", path)
