"""The git repository that the tool is run in. It is only ever read, through a copy in the cache."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from driftbisect.cache.folders import hold
from driftbisect.packages import revisions
from driftbisect.packages.git import Repository
from driftbisect.util import paths


class OwnRepository:
    def __init__(self) -> None:
        self.top = revisions.top()
        # The current folder, from the top.
        self.folder = Path.cwd().resolve().relative_to(self.top)
        self.history = Repository(str(self.top))
        self.history.open_local()

    def checkout(self, commit: str) -> Path:
        """Return a folder in the cache with the commit's files. It must not be changed."""
        folder = paths.cache() / "repositories" / paths.digest(self.top, commit)
        hold(folder)
        if not folder.exists():
            with (
                self.history.checkout(commit) as clone,
                tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch,
            ):
                whole = shutil.copytree(clone, Path(scratch, "files"), symlinks=True)
                with contextlib.suppress(OSError):  # another run was quicker
                    whole.rename(folder)
        return folder

    def shortened(self, message: str, commit: str) -> str:
        """Name the files of the commit's checkout as git would, as in 1a2b3c4d5:uv.lock."""
        return message.replace(f"{self.checkout(commit)}/", f"{commit[:9]}:")
