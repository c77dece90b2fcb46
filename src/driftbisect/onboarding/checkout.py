"""Asks git about a work tree: where its top is, which files it has, and where it came from."""

import os
import subprocess
from pathlib import Path

from driftbisect.util.errors import UsageError


def top(folder: Path) -> Path:
    """Return the top of the work tree that contains the folder."""
    return Path(_git(folder, "rev-parse", "--show-toplevel"))


def files(folder: Path) -> list[Path]:
    """Return the files that are committed or could be, relative to the folder."""
    output = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return sorted({Path(name) for name in output.split("\0") if name})


def origin(folder: Path) -> tuple[str, str]:
    """Return the address of the remote called origin, and the commit that is checked out."""
    return _git(folder, "config", "remote.origin.url"), _git(folder, "rev-parse", "HEAD")


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True)
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip()
        raise UsageError(f"Run this command in a git repository. In {folder}, git says: {reason}")
    return os.fsdecode(done.stdout).removesuffix("\n")
