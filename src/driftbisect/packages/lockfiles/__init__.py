"""Reads the files in which people record their stacks. A file's contents tell its format."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import tomli
from packaging.utils import canonicalize_name

from driftbisect.model import stack_files
from driftbisect.model.stack import exact
from driftbisect.packages import checkouts, pythons
from driftbisect.packages.index_client import IndexClient
from driftbisect.packages.lockfiles import (
    installed,
    poetry_lock,
    pylock,
    pyproject,
    python_version,
    requirements,
    setup_cfg,
    uv_lock,
)
from driftbisect.packages.lockfiles.declared import (
    MOST_BYTES,
    DeclaredRequirements,
    decode,
    parse_toml,
    read_text,
    split_extras,
)
from driftbisect.util.errors import MachineError, UsageError
from driftbisect.util.paths import digest
from driftbisect.util.text import some

__all__ = ["IN_A_FOLDER", "MOST_BYTES", "DeclaredRequirements", "pythons_for", "read"]

# What a folder stands for, best first.
IN_A_FOLDER = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt", "pyproject.toml")
_OF_SETUPTOOLS = ("setup.py", "setup.cfg")
_NOTHING_LISTED = "it lists no package for Python {}"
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


def read(path: Path, python: str | None = None, download: bool = True) -> DeclaredRequirements:
    """Return what a file, a project's folder or an environment installs here.

    The path may end in extras, as in .[train], and may be several, as `stack_files` joins them.
    With no Python given, it is read for its own. Without `download`, an included address is only
    listed. The answer must not be changed.
    """
    if python is None:
        python = next(pythons_for(path, download), pythons.RUNNING)
    declared = _read_once(path, python, download)
    if declared.is_empty and all(_lists_nothing(path, p, download) for p in pythons.released()):
        raise UsageError(f"{stack_files.join(file for file, _ in _files(path))} lists no package.")
    return declared


def pythons_for(path: Path, download: bool = True) -> Iterator[str]:
    """Yield the Pythons with which the file gives a stack, starting with the nearest to ours."""
    if only := _read_once(path, pythons.RUNNING, download).only_python:
        yield only
        return
    for python in pythons.released():
        if _read_once(path, python, download).suits_python:
            yield python


def _lists_nothing(path: Path, python: str, download: bool) -> bool:
    return _read_once(path, python, download).unsuitable == _NOTHING_LISTED.format(python)


def _files(path: Path) -> list[tuple[Path, frozenset[str]]]:
    return list(map(_file_and_extras, stack_files.split(path)))


def _file_and_extras(path: str) -> tuple[Path, frozenset[str]]:
    name, extras = split_extras(path)
    file = Path(name).expanduser()
    if not file.is_dir() or installed.site_of(file):
        return file, extras
    names = [name for name in IN_A_FOLDER if not (extras and name.endswith(".txt"))]
    names += _OF_SETUPTOOLS
    for name in names:
        if (file / name).is_file():
            return file / name, extras
    raise UsageError(f"{file} is no environment, and has none of {', '.join(names)}.")


def _read_once(path: Path, python: str, download: bool) -> DeclaredRequirements:
    each = []
    for file, extras in _files(path):
        changed = file.stat().st_mtime_ns if file.exists() else None
        each.append(_read(file, extras, python, download, (Path.cwd(), changed)))
    try:
        return each[0] if len(each) == 1 else _together(each)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _together(files: list[DeclaredRequirements]) -> DeclaredRequirements:
    """Return what the files install at once, as `pip install -r a -r b` would."""
    nothing = _NOTHING_LISTED.format(files[0].python)
    whole = DeclaredRequirements(files[0].python, files[0].folder)
    for file in files:
        whole.add_file(file)
    whole.complete = all(file.complete for file in files)
    reasons = [file.unsuitable for file in files if file.unsuitable not in (None, nothing)]
    whole.unsuitable = next(iter(reasons), nothing if whole.is_empty else None)
    return whole


@functools.cache
def _read(
    file: Path, extras: frozenset[str], python: str, download: bool, _state: object
) -> DeclaredRequirements:
    declared = DeclaredRequirements(python, file.parent, extras)
    try:
        if site := installed.site_of(file):
            installed.read(site, declared)
        else:
            declared = _read_file(file, declared, _fetch if download else None)
            _read_local_projects(declared)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file} is no lock file or pyproject.toml that can be read: {error!r}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    if declared.is_empty and not declared.unsuitable:
        declared.unsuitable = _NOTHING_LISTED.format(python)
    return declared


def _read_file(
    file: Path, declared: DeclaredRequirements, fetch: requirements.Fetch | None
) -> DeclaredRequirements:
    text = read_text(file)
    declared.read_from.append(file.resolve())
    if file.name in _OF_SETUPTOOLS:
        pyproject.read(
            setup_cfg.with_project(pyproject.table_in(file.parent), file.parent), declared
        )
        python_version.read(declared)
        return declared
    for sign, (tool, command) in _OTHER_FORMATS.items():
        if re.search(sign, text, re.M):
            raise ValueError(f"{tool}'s format is not read. Give the output of `{command}`.")
    if _LOCK.search(text):
        _read_lock(text, declared)
    elif _PYPROJECT.search(text):
        pyproject.read(setup_cfg.with_project(tomli.loads(text), file.parent), declared)
        declared = _as_locked(tomli.loads(text), declared)
    elif declared.extras:
        raise ValueError("a requirements file has no extras.")
    else:
        requirements.read(file, declared, fetch)
    declared.folder = file.parent
    python_version.read(declared)
    return declared


def _as_locked(table: pyproject.Table, project: DeclaredRequirements) -> DeclaredRequirements:
    """Return what the project's lock file says, as uv and Poetry do, unless that is out of date."""
    file = pyproject.lock_of(project.folder)
    if not file:
        return project
    name = pyproject.name_in(table) or ""
    locked = DeclaredRequirements(project.python, file.parent, project.extras, name)
    text = read_text(file)
    try:
        _read_lock(text, locked)
        if unmet := list(_unmet(project, locked, unquote(text))):
            raise ValueError(f"it is out of date, and lacks {some(unmet)}.")
    except ValueError as error:
        project.notes.append(f"{file.name} is not followed: {error}")
        project.unbuilt[file.name] = digest(text)[:9]
        return project
    locked.notes += project.notes
    locked.read_from += [*project.read_from, file.resolve()]
    return locked


def _unmet(project: DeclaredRequirements, locked: DeclaredRequirements, text: str) -> Iterator[str]:
    """Yield what the project asks for and its lock file, which has this text, does not give."""
    wanted = project.requirements | {
        r.name: r for r in project.overrides if r.name in locked.requirements
    }
    limits = [line for line in project.constraints if line.name in locked.requirements]
    ties = dict(project.locations.ties).items() - dict(locked.locations.ties).items()
    for line in [*wanted.values(), *limits]:
        pin = locked.requirements.get(line.name)
        if pin is None:
            is_met = line.name in map(str, locked.local)
        elif line.url:
            # The lock has a branch's or a tag's commit, and still names the branch or the tag.
            parts = re.split(r"^git\+|@HEAD|@|#.*", unquote(line.url))
            is_met = all(part in text for part in parts)
        else:
            is_met = bool(pin.url) or line.specifier.contains(str(exact(pin)), prereleases=True)
        if not is_met or line.name in dict(ties):
            yield str(line)
    paths = [local.path for local in locked.local]
    yield from (str(x) for x in project.packages if not (x.virtual or x.path in paths))


def _read_lock(text: str, declared: DeclaredRequirements) -> None:
    lock, declared.complete = parse_toml(text), True
    entries = lock["packages" if "packages" in lock else "package"]
    declared.mentioned = frozenset(canonicalize_name(entry["name"]) for entry in entries)
    if "packages" in lock:
        pylock.read(lock, declared)
        return
    # The project names its indexes, which logins and later releases need.
    project = pyproject.table_in(declared.folder)
    declared.add_locations(pyproject.locations(project, declared.folder))
    if "metadata" not in lock:
        uv_lock.read(text, project, declared)
        return
    poetry_lock.read(lock, declared)
    if pyproject.is_package(project):  # poetry leaves the project itself out
        declared.add_local(str(declared.folder.resolve()), pyproject.name_in(project))


def _read_local_projects(declared: DeclaredRequirements) -> None:
    """Add what the local projects require, unless the file already lists everything."""
    if declared.complete:
        return
    checkout = checkouts.holding(declared.folder.resolve())
    for local in declared.local:  # the list grows as projects name others
        # At a revision, the project's paths and its workspace are that revision's too.
        copy = checkout.in_copy(local.path) if checkout else local.path
        folder = copy if (copy / "pyproject.toml").is_file() else local.path
        own = DeclaredRequirements(declared.python, folder, local.extras)
        if table := pyproject.table_in(folder):
            pyproject.read(table, own)
        elif local.path.exists():
            own.dynamic.append(local)
        for name, requirement in own.requirements.items():
            earlier = declared.requirements.setdefault(name, requirement)
            # A pin in the file stands as it is. A range must also meet the project's.
            if earlier is not requirement and not (earlier.url or exact(earlier)):
                declared.add(requirement)
        declared.add_locations(own.locations)
        for known, found in [(declared.local, own.local), (declared.dynamic, own.dynamic)]:
            for other in found:
                # Seen from its own file, each project is the job's own.
                again = declared.local_at(
                    str(checkouts.in_work_tree(other.path)), other.extras, other.name
                )
                if again not in known:
                    known.append(replace(again, virtual=other.virtual))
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
