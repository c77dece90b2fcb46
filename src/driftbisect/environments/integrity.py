"""Keeps an environment as it was installed, and notices when it is not.

A command may edit or install packages, and a purge of a scratch disk may delete files. So each
environment has a manifest, with the size, time and mode of each of its files.
"""

import base64
import contextlib
import csv
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import BaseModel, Field, ValidationError

from driftbisect.util.files import write_atomically

MANIFEST = "driftbisect-manifest.json"
FORMAT = 1
# Marks an environment whose small files are no longer shared with uv's cache.
_UNSHARED = "driftbisect-unshared"
_LARGEST_COPY = 1 << 20
# Torch has ten thousand of these, and nothing edits them.
_HEADERS = (".h", ".hpp", ".cuh")
_CODE = (".py", ".pyc", ".so", ".pth", "/METADATA", "/PKG-INFO", ".egg-link")


class Manifest(BaseModel):
    format: int = Field(default=FORMAT, le=FORMAT)
    # Each file's size, time and mode, by its path in the environment.
    files: dict[str, str]
    # If packages were built for this environment: a digest of the compilers and their flags.
    toolchain: str | None = None


def save(venv: Path, toolchain: str | None) -> Manifest:
    """Write down the environment's files as they are now."""
    manifest = Manifest(files=_scan(venv), toolchain=toolchain)
    write_atomically(venv / MANIFEST, manifest.model_dump_json())
    return manifest


def load(venv: Path) -> Manifest | None:
    """Return the environment's manifest, or None if it has none that can be read."""
    try:
        return Manifest.model_validate_json((venv / MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def changes(venv: Path, manifest: Manifest) -> list[str]:
    """Return the installed files that are changed or gone, and the new ones that Python can run.

    Some libraries generate code inside their own folder. That is deleted, and is no change.
    """
    now = _scan(venv)
    changed = [path for path, status in manifest.files.items() if now.get(path) != status]
    added = [path for path in now if path not in manifest.files and _can_run(path)]
    if added and not changed:
        packages = set(map(_package_folder, manifest.files)) - {""}
        if all(_package_folder(path) in packages for path in added):
            for path in added:
                (venv / path).unlink(missing_ok=True)
            return []
    return sorted(changed + added)


def incomplete_packages(site: Path, check_hashes: bool = False) -> list[str]:
    """Return the packages whose files differ from their RECORD, as when uv's cache is damaged."""
    records = {}
    for record in site.glob("*.dist-info/RECORD"):
        table = csv.reader(record.read_text("utf-8", "replace").splitlines())
        name = canonicalize_name(record.parent.name.partition("-")[0])
        # Scripts lie outside the folder, and are rewritten when they are installed.
        records[name] = [row for row in table if len(row) == 3 and not row[0].startswith("..")]
    # Where two packages hold the same file, one has overwritten the other's.
    owners = Counter(path for rows in records.values() for path, _, _ in rows)
    incomplete = []
    for name, rows in records.items():
        for path, digest, size in rows:
            if owners[path] > 1 or path.endswith((".pyc", "/RECORD")):
                continue
            # Some wheels have their libraries patched after the RECORD is written.
            expected_size = size if check_hashes or ".so" not in path else ""
            if not _matches(f"{site}/{path}", expected_size, digest if check_hashes else ""):
                incomplete.append(str(name))
                break
    return incomplete


def unshare(venv: Path) -> None:
    """Give the environment its own copy of each small file. The manifest stays true.

    uv installs hard links into its cache. An edit in place would reach that cache, and every
    environment made from it, the user's own included. Large libraries stay shared.
    """
    if (venv / _UNSHARED).exists():
        return
    copy = venv / f"copy-{os.getpid()}"
    for entry in list(_entries(venv)):
        if entry.is_file(follow_symlinks=False) and not entry.name.endswith(_HEADERS):
            status = entry.stat()
            if status.st_nlink > 1 and status.st_size <= _LARGEST_COPY:
                shutil.copy2(entry.path, copy)
                copy.replace(entry.path)
    (venv / _UNSHARED).touch()


def _scan(venv: Path) -> dict[str, str]:
    files, start = {}, len(str(venv)) + 1
    for entry in _entries(venv):
        if not entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                found = entry.stat(follow_symlinks=False)
                files[entry.path[start:]] = f"{found.st_size} {found.st_mtime_ns} {found.st_mode}"
    return files


def _entries(venv: Path) -> Iterator[os.DirEntry[str]]:
    """Yield the installed files and folders, without bytecode and the ops compiled later."""
    with os.scandir(venv) as top:
        pending = [entry for entry in top if entry.name in ("bin", "lib", "pyvenv.cfg")]
    while pending:
        entry = pending.pop()
        if entry.name != "__pycache__":
            yield entry
            if entry.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    pending += os.scandir(entry.path)


def _can_run(path: str) -> bool:
    return path.startswith("bin/") or path.endswith(_CODE)


def _package_folder(path: str) -> str:
    """Return the folder directly under site-packages that holds the file, if there is one."""
    folder, slash, _ = path.partition("/site-packages/")[2].partition("/")
    return folder if slash else ""


def _matches(file: str, size: str, digest: str) -> bool:
    """Return whether the file exists, with the size and the hash, where those are given."""
    try:
        found_size = os.stat(file).st_size  # noqa: PTH116 (a Path for each file is slow)
        if size and size != str(found_size):
            return False
    except FileNotFoundError:
        return False
    algorithm, _, expected = digest.partition("=")
    if algorithm != "sha256":
        return True
    found = hashlib.sha256()
    with Path(file).open("rb") as stream:
        while block := stream.read(1 << 20):
            found.update(block)
    encoded = base64.urlsafe_b64encode(found.digest()).decode().rstrip("=")
    return expected.rstrip("=") in (encoded, found.hexdigest())
