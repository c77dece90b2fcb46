"""Finds the files in which a repository declares packages, and reads each with its extras."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from driftbisect.onboarding import places
from driftbisect.packages import lockfiles
from driftbisect.packages.lockfiles import DeclaredRequirements, pyproject, setup_cfg
from driftbisect.packages.lockfiles.declared import PROJECT_FILES, split_extras
from driftbisect.util.errors import UsageError, did_you_mean
from driftbisect.workloads.checks.library_configs import start_of

_LOCK_FILES = ("uv.lock", "poetry.lock", "pylock.toml", "pylock.*.toml")
# Files of these tools are found so that their reader can say how to convert them.
_OTHER_LOCK_FILES = ("Pipfile.lock", "pdm.lock")
_CONDA = re.compile(r"^channels:", re.M)
_REQUIREMENTS_FILES = ("*requirements*", "requirements/*")
_SUFFIXES = ("", ".txt", ".in", ".pip", ".lock", ".req", ".reqs", ".frozen", ".list")
_MAIN_NAME = re.compile(r"requirements([-_.]?(base|core|main|lock|frozen))?(\.(txt|lock))?")
_EXTRA = re.compile(r"""extra == ["']([^"']+)""")

# Returns what a project requires, for all its extras, by running its build back end.
Build = Callable[[Path], list[Requirement]]


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a file installs, alone or with one of its extras or groups."""

    file: Path
    extra: str | None
    declared: DeclaredRequirements

    def __str__(self) -> str:
        return spell(self.file, [self.extra])

    @property
    def is_main(self) -> bool:
        """Whether it is what a plain installation of its project takes."""
        is_named = is_lock(self.file) or is_project(self.file)
        return not self.extra and (is_named or bool(_MAIN_NAME.fullmatch(self.file.name)))


def spell(file: Path, extras: Iterable[str | None]) -> str:
    names = ",".join(sorted(filter(None, extras)))
    return f"{file.as_posix()}[{names}]" if names else file.as_posix()


def is_lock(file: Path) -> bool:
    return any(map(file.match, _LOCK_FILES))


def is_project(file: Path) -> bool:
    return file.name in PROJECT_FILES


def find(files: Collection[Path], libraries: Collection[str]) -> list[Path]:
    """Return the files that may declare one of the libraries."""
    names = "|".join(name.replace("-", "[-_.]") for name in libraries)
    word = rf"(?<![\w.-])({names})(?![\w.-])"
    # A list of words, such as a vocabulary, may have a library's name but not its version.
    versioned = re.compile(rf"^{word}\s*(\[.*\])?\s*([<>]=?|[=~!]=|@)\s*\w", re.I | re.M)
    named = re.compile(rf"^[^#\n]*{word}|^(-r|--requirement)", re.I | re.M)

    def may_declare(file: Path) -> bool:
        is_text = file.suffix.lower() in _SUFFIXES
        is_conda = file.suffix in (".yml", ".yaml") and _CONDA.search(start_of(file))
        if is_lock(file) or is_project(file) or is_conda or file.name in _OTHER_LOCK_FILES:
            return bool(named.search(start_of(file, lockfiles.MOST_BYTES)))
        if is_text and any(map(Path(str(file).lower()).match, _REQUIREMENTS_FILES)):
            return bool(named.search(start_of(file)))
        return is_text and bool(versioned.search(start_of(file)))

    chosen = list(filter(may_declare, files))
    # A setup.py may take its list from anywhere. It is asked if nothing beside it names a library.
    if Path("setup.py") in files and Path() not in map(places.project_of, chosen):
        chosen.append(Path("setup.py"))
    found = [_project_file(file.parent) if is_project(file) else file for file in chosen]
    return list(dict.fromkeys(filter(None, found)))


def read(file: Path, build: Build) -> list[Declaration]:
    """Return the file alone, and then with each of its extras. Raise an error if it is unreadable.

    Only a project whose files do not list its requirements is built.
    """
    if not (is_project(file) or file.name == "uv.lock"):
        return [Declaration(file, None, lockfiles.read(file, download=False))]

    found, errors = [], []
    for extra in [None, *_extras(file)]:
        try:
            declared = lockfiles.read(Path(spell(file, [extra])), download=False)
        except UsageError as error:  # a project may list all its packages in extras
            errors.append(error)
            continue
        if is_project(file) and any(local.is_own for local in declared.dynamic):
            return _built(file, build, declared.python)
        found.append(Declaration(file, extra, declared))
    if not found:
        raise errors[0]
    return found


def read_named(text: str, build: Build) -> list[Declaration]:
    """Return what a file installs that the user has named, as in pyproject.toml[train]."""
    name, extras = split_extras(text)
    offered = {str(canonicalize_name(d.extra or "")): d for d in read(Path(name), build)}
    for extra in sorted(extras - offered.keys()):
        hint = did_you_mean(extra, filter(None, offered))
        raise UsageError(f"{name} has no extra called {extra} that can be read.{hint}")
    if not extras and "" not in offered:
        raise UsageError(f"{name} lists packages only in extras. Name one, as in '{name}[train]'.")
    return [offered[extra] for extra in sorted(extras)] or [offered[""]]


def _project_file(folder: Path) -> Path | None:
    """Return the one file that stands for the folder's project. Others may only set up tools."""
    toml, script, cfg = (folder / name for name in PROJECT_FILES)
    text = start_of(toml)
    if re.search(r"^\s*(dependencies *=|\[project\.optional|\[tool\.poetry\.dep)", text, re.M) and (
        re.search(r"^\s*\[(project|tool\.poetry)\]", text, re.M)
    ):
        return toml
    if re.search(r"^install_requires|^\[options\.extras_require\]", start_of(cfg), re.M):
        return cfg
    if script.is_file():
        return script
    return toml if re.search(r"^\s*\[project\]", text, re.M) else None


def _extras(file: Path) -> list[str]:
    """List the extras and groups of the project that the file belongs to."""
    try:
        table = setup_cfg.with_project(pyproject.table_in(file.parent), file.parent)
    except ValueError:  # the file's reader says so
        return []
    project = table.get("project")
    tables = [isinstance(project, dict) and project.get("optional-dependencies")]
    tables.append(table.get("dependency-groups"))
    names = [name for one in tables if isinstance(one, dict) for name in one]
    return list(dict.fromkeys(names))


def _built(file: Path, build: Build, python: str) -> list[Declaration]:
    lines = build(file.parent)
    extras = [name for line in lines for name in _EXTRA.findall(str(line.marker))]
    found = []
    for extra in [None, *dict.fromkeys(extras)]:
        declared = DeclaredRequirements(python)
        for line in lines:
            if declared.applies(line.marker, extra=extra or ""):
                declared.add(line)
        found.append(Declaration(file, extra, declared))
    return found
