"""Makes room for an environment on a small disk, such as a hosted runner's 14 GB.

Only environments that this run has installed and no longer uses are removed. One that is needed
again is installed again.
"""

import os
import shutil
import weakref
from pathlib import Path

from driftbisect.cache import folders
from driftbisect.environments.environment import Environment
from driftbisect.model.stack import Stack
from driftbisect.packages import uv
from driftbisect.util import paths, progress

# torch takes over 5 GB with its CUDA libraries.
BYTES_WITH_TORCH, BYTES_WITHOUT = 7 << 30, 1 << 30
# The environments that this run has installed, the least recently used first.
_installed: dict[Path, None] = {}
# An environment is in use for as long as anything refers to it.
_in_use: weakref.WeakValueDictionary[int, Environment] = weakref.WeakValueDictionary()


def note_installed(venv: Path) -> None:
    _installed[venv] = None


def in_use(environment: Environment) -> Environment:
    """Keep the environment and its base for as long as the returned object lives."""
    _in_use[id(environment)] = environment
    for venv in environment.manifests.keys() & _installed.keys():
        _installed[venv] = _installed.pop(venv)
    return environment


def make_for(stack: Stack) -> None:
    """Remove finished environments until the stack's packages fit, or none is left."""
    needed = BYTES_WITH_TORCH if "torch" in stack.versions else BYTES_WITHOUT
    used = {venv for environment in _in_use.values() for venv in environment.manifests}
    for venv in [venv for venv in _installed if venv not in used]:
        if shutil.disk_usage(paths.cache()).free >= needed:
            return
        if folders.discard(venv):
            del _installed[venv]
            progress.say("The disk is nearly full, so a finished environment was removed.")
            # uv's cache has links to the same files. Only on a hosted runner is it ours alone.
            if os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
                uv.clean_cache()
