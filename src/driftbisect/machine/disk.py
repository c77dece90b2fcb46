"""Guards against a disk that fills up, which looks like any other failure."""

import re
import shutil
import tempfile

from driftbisect.util import paths
from driftbisect.util.errors import MachineError

LEAST_FREE = 1 << 20
_FULL = re.compile(r"^.*(No space left on device|Disk quota exceeded)", re.M)


def require_room(log: str) -> None:
    """The job may have freed its files by now, so its log counts too."""
    if said := _FULL.search(log):
        raise MachineError(f"The disk is full: {said[0][-200:]}")
    for folder in (paths.cache(), tempfile.gettempdir()):
        if shutil.disk_usage(folder).free < LEAST_FREE:
            raise MachineError(f"The disk of {folder} is full. Try `driftbisect cache --limit`.")
