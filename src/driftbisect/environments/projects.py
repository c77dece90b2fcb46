"""Describes a project of the user's that is installed with the stack, and copies it for a build."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from driftbisect.packages import checkouts
from driftbisect.packages.local_files import files_of
from driftbisect.util import paths
from driftbisect.util.files import LARGEST_READ, content, user_files


@dataclass(frozen=True)
class Project:
    # A folder, a source archive or a wheel.
    path: Path
    files: list[Path]
    digest: str
    # The folder around it that is copied with it, if any.
    top: Path | None = None

    @classmethod
    def at(cls, path: Path, outputs: Sequence[Path]) -> "Project":
        """Read the project at this path, leaving out the tool's own `outputs`."""
        files = files_of(path, outputs)
        return cls(path, files, paths.digest([(file, content(file)) for file in files]))

    @classmethod
    def in_repository(cls, path: Path) -> "Project":
        """Read the project with all of its repository, since a setup.py may open any file."""
        if not (whole := checkouts.around(path)):
            return cls.at(path, [])
        top, path, tracked = whole
        files = sorted(filter(Path.is_file, {*tracked, *(user_files([path]) or [])}))
        return cls(path, files, paths.digest(path, [(file, content(file)) for file in files]), top)

    @contextlib.contextmanager
    def copy(self) -> Iterator[Path]:
        """Provide a temporary copy of the source, because a build writes into it."""
        top = self.top or self.path
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
            folder = Path(scratch, top.name)
            if not self.path.is_dir():
                yield unpack(self.path, folder)
                return
            for file in self.files:
                target = folder / file.relative_to(top)
                target.parent.mkdir(parents=True, exist_ok=True)
                if file.stat().st_size > LARGEST_READ:
                    target.symlink_to(file)
                else:
                    shutil.copy(file, target)
            yield folder / self.path.relative_to(top)


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack a source archive, and return the one folder that it holds."""
    shutil.unpack_archive(archive, folder)
    return next(filter(Path.is_dir, folder.iterdir()), folder)
