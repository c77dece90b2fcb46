"""Reads the files in which people record their stacks. A file's contents tell its format."""

import functools
import re
from pathlib import Path

import tomli
from packaging.specifiers import SpecifierSet

from driftbisect.model.stack import exact
from driftbisect.packages import pythons
from driftbisect.packages.index_client import IndexClient
from driftbisect.packages.lockfiles import (
    installed,
    poetry_lock,
    pylock,
    pyproject,
    requirements,
    uv_lock,
)
from driftbisect.packages.lockfiles.declared import (
    MOST_BYTES,
    DeclaredRequirements,
    Local,
    decode,
    read_text,
    split_extras,
)
from driftbisect.util.errors import MachineError, UsageError

__all__ = ["IN_A_FOLDER", "MOST_BYTES", "DeclaredRequirements", "read", "same_packages"]

# What a folder stands for, best first.
IN_A_FOLDER = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt", "pyproject.toml")
_BUILD_FILES = ("pyproject.toml", "setup.*", "requirements*.txt", "requirements/*.txt")
_LOCK = re.compile(r"^\s*\[\[packages?\]\]", re.M)
_PYPROJECT = re.compile(r"^\s*\[(project|build-system|tool\.[\w.-]+)\]", re.M)
# How to recognise a format that is not read, whose it is, and how to convert it.
_OTHER_FORMATS = {
    r"^lock_version = ": ("PDM", "pdm export"),
    r'"pipfile-spec":': ("Pipenv", "pipenv requirements"),
    r"^(dependencies:|@EXPLICIT|# This file may be used to create an environment)": (
        "conda",
        "pip list --format=freeze",
    ),
}


def read(path: Path, python: str) -> DeclaredRequirements:
    """Return what a file, a project's folder or an environment installs here with that Python.

    The path may end in extras, as in .[train]. The answer is shared, and must not be changed.
    """
    file, extras = _file_and_extras(path)
    changed = file.stat().st_mtime_ns if file.exists() else None
    return _read_once(file, extras, python, (Path.cwd(), changed))


def same_packages(one: Path, other: Path, python: str = pythons.RUNNING) -> bool:
    """Return whether two files declare the same packages from the same places.

    Nothing is resolved or downloaded, so an included address counts as alike in both.
    """
    return _summary(one, python) == _summary(other, python)


def _summary(path: Path, python: str) -> str:
    """Describe all that decides the file's stack, with paths relative to its folder."""
    addresses: list[str] = []

    def skip(url: str) -> str:
        addresses.append(url)
        return ""

    declared = _read(*_file_and_extras(path), python, skip)
    lists = (declared.requirements.values(), declared.constraints, declared.overrides)
    facts = [
        [sorted(map(str, items)) for items in (*lists, declared.unnamed, addresses)],
        sorted((str(local.path), sorted(local.extras)) for local in declared.local),
        # Only a build would tell what these projects require, so their build files stand for it.
        [
            read_text(file)
            for local in declared.dynamic
            for name in _BUILD_FILES
            for file in sorted(local.path.glob(name))
        ],
        sorted(declared.files.items()),
        declared.locations,
        declared.only_python,
        declared.unsuitable,
    ]
    folder = declared.folder.resolve()
    return repr(facts).replace(folder.as_uri(), ".").replace(str(folder), ".")


def _file_and_extras(path: Path) -> tuple[Path, frozenset[str]]:
    name, extras = split_extras(str(path))
    file = Path(name).expanduser()
    if not file.is_dir() or installed.site_of(file):
        return file, extras
    names = [name for name in IN_A_FOLDER if not (extras and name.endswith(".txt"))]
    for name in names:
        if (file / name).is_file():
            return file / name, extras
    raise UsageError(f"{file} is no environment, and has none of {', '.join(names)}.")


@functools.cache
def _read_once(
    file: Path, extras: frozenset[str], python: str, _state: object
) -> DeclaredRequirements:
    declared = _read(file, extras, python, _fetch)
    if not (declared.requirements or declared.local or declared.unnamed or declared.unsuitable):
        raise UsageError(f"{file} lists no package.")
    return declared


def _read(
    file: Path, extras: frozenset[str], python: str, fetch: requirements.Fetch
) -> DeclaredRequirements:
    declared = DeclaredRequirements(python, file.parent, extras)
    try:
        if site := installed.site_of(file):
            installed.read(site, declared)
        else:
            _read_file(file, declared, fetch)
            _read_local_projects(declared)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file} is no lock file or pyproject.toml that can be read: {error!r}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    return declared


def _read_file(file: Path, declared: DeclaredRequirements, fetch: requirements.Fetch) -> None:
    text = read_text(file)
    for sign, (tool, command) in _OTHER_FORMATS.items():
        if re.search(sign, text, re.M):
            raise ValueError(f"{tool}'s format is not read. Give the output of `{command}`.")
    if _LOCK.search(text):
        _read_lock(tomli.loads(text), declared)
    elif _PYPROJECT.search(text):
        pyproject.read(tomli.loads(text), declared)
        if lock := pyproject.lock_of(declared.folder):
            declared.notes.append(f"its locked versions are not used. For those, give {lock}.")
    elif declared.extras:
        raise ValueError("a requirements file has no extras.")
    else:
        requirements.read(file, declared, fetch)
    chosen = file.with_name(".python-version")
    if chosen.is_file() and (python := re.search(r"3\.\d+", read_text(chosen))):
        declared.pythons = SpecifierSet(f"=={python[0]}.*")


def _read_lock(lock: pyproject.Table, declared: DeclaredRequirements) -> None:
    declared.complete = True
    if "packages" in lock:
        pylock.read(lock, declared)
        return
    # The project names its indexes, which logins and later releases need.
    project = pyproject.table_in(declared.folder)
    declared.add_locations(pyproject.locations(project, declared.folder))
    if "metadata" not in lock:
        uv_lock.read(lock, project, declared)
        return
    poetry_lock.read(lock, declared)
    if pyproject.is_package(project):  # poetry leaves the project itself out
        declared.local.append(Local(declared.folder.resolve()))


def _read_local_projects(declared: DeclaredRequirements) -> None:
    """Add what the local projects require, unless the file already lists everything."""
    if declared.complete:
        return
    for local in declared.local:  # the list grows as projects name others
        own = DeclaredRequirements(declared.python, local.path, local.extras)
        if table := pyproject.table_in(local.path):
            pyproject.read(table, own)
        elif local.path.exists():
            own.dynamic.append(local)
        for name, requirement in own.requirements.items():
            earlier = declared.requirements.setdefault(name, requirement)
            # A pin in the file stands as it is. A range must also meet the project's.
            if earlier is not requirement and not (earlier.url or exact(earlier)):
                declared.add(requirement)
        declared.add_locations(own.locations)
        declared.local += [other for other in own.local if other not in declared.local]
        declared.dynamic += [other for other in own.dynamic if other not in declared.dynamic]
    declared.local = [local for local in declared.local if not local.virtual]


def _fetch(url: str) -> str:
    try:
        with IndexClient().get(url) as response:
            if not response.ok and response.status_code < 500:
                raise ValueError(f"cannot be read: the answer is {response.status_code}.")
            response.raise_for_status()
            return decode(response.content)
    except OSError as error:
        raise MachineError(f"Cannot read {url}: {error}") from error
