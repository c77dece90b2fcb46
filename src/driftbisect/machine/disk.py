"""Notices a full disk, which would otherwise look like a failure of the release under test."""

import re
import shutil
import tempfile

from driftbisect.util import paths
from driftbisect.util.errors import MachineError

LEAST_FREE_BYTES = 1 << 20
_FULL = re.compile(r"^.*(No space left on device|Disk quota exceeded)", re.M)


def require_room(log: str) -> None:
    """Raise an error if a disk is full, or if the log of a run says that one was."""
    if said := _FULL.search(log):
        raise MachineError(f"The disk is full: {said[0][-200:]}")
    for folder in (paths.cache(), tempfile.gettempdir()):
        if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
            raise MachineError(f"The disk of {folder} is full. Try `driftbisect cache --limit`.")
