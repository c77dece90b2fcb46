"""Reads the files in which people record their stacks. Their contents tell the format."""

import json
import re
from pathlib import Path

import tomli
from packaging.specifiers import SpecifierSet

from driftbisect.packages.lockfiles import installed, locks, pyproject, requirements
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, Local, split_extras
from driftbisect.util.errors import UsageError

__all__ = ["DeclaredRequirements", "read"]

MOST_BYTES = 20_000_000
# What a folder stands for, best first.
_IN_A_FOLDER = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt", "pyproject.toml")
_LOCK = re.compile(r"^\s*\[\[packages?\]\]", re.M)
_PYPROJECT = re.compile(r"^\s*\[(project|build-system|tool\.[\w.-]+)\]", re.M)


def read(spelt: Path, python: str) -> DeclaredRequirements:
    """What a file, a project's folder or an environment installs here, with that Python."""
    name, extras = split_extras(str(spelt))
    file = Path(name).expanduser()
    site = installed.site_of(file)
    if file.is_dir() and not site:
        file = _file_in(file, bool(extras))
    listing = DeclaredRequirements(python, file.parent, extras)
    try:
        if site:
            installed.read(site, listing)
        else:
            _read_file(file, listing)
            _read_local_projects(listing)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file} is no lock file or pyproject.toml that can be read: {error!r}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    if not listing.requirements and not listing.local:
        raise UsageError(f"{file} lists no package.")
    return listing


def _file_in(folder: Path, with_extras: bool) -> Path:
    names = [name for name in _IN_A_FOLDER if not (with_extras and name.endswith(".txt"))]
    for file in filter(Path.is_file, map(folder.joinpath, names)):
        return file
    raise UsageError(f"{folder} is no environment, and has none of {', '.join(names)}.")


def _read_file(file: Path, listing: DeclaredRequirements) -> None:
    text, project = _text(file), file.with_name("pyproject.toml")
    if _LOCK.search(text):
        lock = tomli.loads(text)
        locks.read(lock, listing)
        # poetry leaves the project itself out.
        if (
            "metadata" in lock
            and project.exists()
            and pyproject.is_package(tomli.loads(_text(project)))
        ):
            listing.local.append(Local(file.parent.resolve()))
    elif _PYPROJECT.search(text):
        pyproject.read(tomli.loads(text), listing)
    elif listing.extras:
        raise ValueError("a requirements file has no extras.")
    else:
        requirements.read(file, _text, listing)
    chosen = file.with_name(".python-version")
    if chosen.is_file() and (python := re.search(r"3\.\d+", _text(chosen))):
        listing.pythons = SpecifierSet(f"=={python[0]}.*")


def _read_local_projects(listing: DeclaredRequirements) -> None:
    """What they require, where the listing itself does not say."""
    for local in [] if listing.complete else listing.local:
        own, file = (
            DeclaredRequirements(listing.python, local.path, local.extras),
            local.path / "pyproject.toml",
        )
        if file.is_file():
            pyproject.read(tomli.loads(_text(file)), own)
        elif local.path.exists():
            own.opaque.append(local)
        listing.requirements = own.requirements | listing.requirements
        listing.local += [other for other in own.local if other not in listing.local]
        listing.opaque += [other for other in own.opaque if other not in listing.opaque]


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a lock file.")
        data = file.read_bytes()
        # PowerShell saves `pip freeze` as UTF-16.
        return data.decode(json.detect_encoding(data), errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
