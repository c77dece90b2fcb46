"""Knows a package on this machine by its content, which can change under one version."""

import functools
import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from driftbisect.model.stack import CONTENT
from driftbisect.util.errors import UsageError
from driftbisect.util.files import MOST_FILES, stamp, user_files
from driftbisect.util.paths import digest

_CHUNK = 2**20


def files_of(path: Path, outputs: Sequence[Path] = ()) -> list[Path]:
    """List the files that a project is built from, leaving out the tool's own `outputs`."""
    # Stale modules in build/ would find their way into the wheel.
    ignored = [*outputs, path / "build", path / "dist"]
    files = user_files([path], ignored) if path.is_dir() else [path]
    if files is None:
        raise UsageError(
            f"{path} has over {MOST_FILES} files, too many to install it from. Move the "
            "data out of it, or give a requirements file that leaves the project out."
        )
    return list(filter(Path.is_file, files))


def content_hash(path: Path) -> str:
    """Return a digest of a file or a folder, which is the same for a copy in another place."""
    return digest([(file.relative_to(path), sha256(file)) for file in files_of(path)])


def address(path: Path) -> str:
    """Return the address of a wheel, an archive or a project, with a hash of its content."""
    if path.suffix == ".whl":
        return f"{path.as_uri()}#sha256={sha256(path)}"
    return f"{path.as_uri()}{CONTENT}{content_hash(path)}"


def fingerprint(file: Path) -> str:
    """Return a digest of a file. For a wheel, its table of checksums is enough, and is quick."""
    return _fingerprint(file, stamp(str(file)))


@functools.cache
def _fingerprint(file: Path, _stamp: str) -> str:
    if not zipfile.is_zipfile(file):
        return sha256(file)
    with zipfile.ZipFile(file) as archive:
        return digest([(one.filename, one.file_size, one.CRC) for one in archive.infolist()])


def sha256(file: Path) -> str:
    hashed = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            hashed.update(chunk)
    return hashed.hexdigest()
