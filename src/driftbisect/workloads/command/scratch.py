"""Gives a run a temporary folder that does not outlive it, even if we are killed."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from driftbisect.cache.folders import bytecode_of

# It marks a folder as ours, and is locked while that is in use.
_LEASE = "driftbisect.lease"


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Yield an empty folder. First remove those that killed runs left, with their checkpoints."""
    # Nodes may share TMPDIR, and yet not see each other's locks.
    prefix = f"driftbisect-{os.getuid()}-{socket.gethostname()}-"
    for lease in Path(tempfile.gettempdir()).glob(f"{prefix}*/{_LEASE}"):
        with contextlib.suppress(OSError), lease.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lease.parent, ignore_errors=True)

    with tempfile.TemporaryDirectory(prefix=prefix) as name:
        top = Path(name).resolve()
        with (top / "new").open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            (top / "new").rename(top / _LEASE)
            try:
                yield top
            finally:
                shutil.rmtree(bytecode_of(top), ignore_errors=True)
