"""The git repository that the tool is run in. It is only ever read, through a copy in the cache."""

import functools
import shutil
from pathlib import Path

from driftbisect.packages import checkouts, revisions
from driftbisect.packages.git import Repository


class OwnRepository:
    def __init__(self) -> None:
        self.top = revisions.top()
        # The current folder, from the top.
        self.folder = Path.cwd().resolve().relative_to(self.top)
        self.history = Repository(str(self.top))
        self.history.open_local()
        self.checkout = functools.cache(self._checkout)

    def _checkout(self, commit: str) -> Path:
        """Return a folder in the cache with the commit's files. It must not be changed."""

        def write(folder: Path) -> None:
            with self.history.checkout(commit) as clone:
                shutil.copytree(clone, folder, symlinks=True)

        return checkouts.whole(commit, write).folder

    def shortened(self, message: str, commit: str) -> str:
        """Name the files of the commit's checkout as git would, as in 1a2b3c4d5:uv.lock."""
        return message.replace(f"{self.checkout(commit)}/", f"{commit[:9]}:")
