"""Decides whether the recording of a user's own check shows all the files that it has read."""

import re
from pathlib import Path

from driftbisect.environments.file_use import FileUse
from driftbisect.environments.recording import Recording
from driftbisect.util import files

_IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.M)
# These have compiled code, but open or look for a file in Python before they read it.
_OPEN_FILES_IN_PYTHON = {"numpy", "torch"}


def reads_are_known(recording: Recording, file_use: FileUse) -> bool:
    """Return False if the user's code may have read something where Python does not see it.

    It may have if it started a program or a connection, or uses a compiled library such as
    safetensors or h5py. What the stack starts by itself, such as a compiler, does not count.
    """
    read = [path for kind, path in file_use.uses if kind == "read" and path.endswith(".py")]
    starters = {file for _, _, file in recording.events("unseen")}
    if file_use.has_too_many or not starters.isdisjoint(["", *read]):
        return False
    sources = [files.content(Path(path)) for path in read if Path(path).is_file()]
    modules = {module for text in sources for module in _IMPORT.findall(text)}
    return not any(
        any(folder.glob(f"{module}/**/*.so"))
        for module in modules - _OPEN_FILES_IN_PYTHON
        for folder in recording.package_folders
    )
