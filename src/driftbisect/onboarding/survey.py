"""Finds the lock file, and the config files of libraries, among a repository's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftbisect.model import library
from driftbisect.packages import lockfiles
from driftbisect.util.errors import UsageError
from driftbisect.util.text import some
from driftbisect.workloads.checks.library_configs import Reader, start_of

# The names of lock files, from the most exact kind to the least.
_LOCK_FILES = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "pylock.*.toml",
    "requirements.txt",
    "*requirements*.lock",
    "*requirements*.txt",
    "requirements/*.txt",
)


@dataclass
class Survey:
    lock_file: Path
    # The config files, by the key under which a cell lists them, and by their library's title.
    by_key: dict[str, list[Path]] = field(default_factory=dict)
    by_library: dict[str, list[Path]] = field(default_factory=dict)
    # What the user should know: which files were left out, and why.
    remarks: list[str] = field(default_factory=list)


def survey(all_files: Sequence[Path], own_checks: Sequence[str] = ()) -> Survey:
    """Look through these files, whose paths are relative to the current folder.

    The folders of the user's own checks may describe further libraries.
    """
    files, reader = _outside_environments(all_files), Reader(own_checks)
    found = _with_lock_file(files, library.find(own_checks))
    for name, kind in reader.formats.items():
        candidates = [file for file in files if file.suffix.lower() in kind.suffixes]
        usable = _usable(reader, name, candidates, found.remarks)
        found.by_library[kind.title or name] = usable
        if usable:
            found.by_key.setdefault(kind.key, []).extend(usable)
    return found


def _outside_environments(files: Sequence[Path]) -> list[Path]:
    """Drop the files of virtual and conda environments, which are not always ignored."""
    environments = {file.parent for file in files if file.name == "pyvenv.cfg"}
    environments |= {file.parent.parent for file in files if file.parent.name == "conda-meta"}
    environments.discard(Path())
    return [
        file
        for file in files
        if environments.isdisjoint(file.parents)
        and {"site-packages", "node_modules"}.isdisjoint(file.parts)
    ]


def _with_lock_file(files: Sequence[Path], libraries: library.Libraries) -> Survey:
    """Choose the lock file: one with a checked library, nearest the top, of the most exact kind."""
    # A library that serves only as a tool, and that the watch ignores, is not under test.
    checked = [name for name, one in libraries.items() if not (one.is_tool and one.watched == [])]
    names = "|".join(name.replace("-", "[-_.]") for name in checked)
    mention = re.compile(rf'^(name = ")?({names})(?![\w.-])', re.MULTILINE | re.IGNORECASE)
    ranks = {}
    for file in files:
        kinds = [number for number, name in enumerate(_LOCK_FILES) if file.match(name)]
        if kinds and file.is_file():
            has_library = mention.search(start_of(file, lockfiles.MOST_BYTES))
            ranks[file] = (not has_library, len(file.parts), kinds[0])

    candidates, remarks = sorted(ranks, key=ranks.__getitem__), []
    for position, file in enumerate(candidates):
        try:
            lockfiles.read(file)
        except UsageError as error:
            remarks.append(f"Left out {file}: {_reason(error, file)}")
            continue
        if others := [str(other) for other in candidates[position + 1 :]]:
            remarks.append(f"To gate {some(others)} as well, add a cell for each.")
        if not mention.search(start_of(file, lockfiles.MOST_BYTES)):
            remarks.append(
                f"{file} names no library that the checks cover. "
                "Give the cell your own command in `run`."
            )
        return Survey(file, remarks=remarks)
    problem = (
        "Found no lock file to compare: a uv.lock, poetry.lock, pylock.toml or requirements file "
        "that git does not ignore. Create one, for instance with `uv lock`."
    )
    raise UsageError("\n".join([problem, *remarks]))


def _usable(reader: Reader, name: str, files: Sequence[Path], remarks: list[str]) -> list[Path]:
    """Return the library's files that the checks accept, and add a remark for each other one."""
    by_label: dict[str, Path] = {}
    nearest_first = sorted(files, key=lambda file: len(file.parts))
    for config in reader.read((name, f) for f in nearest_first if reader.recognises(name, f)):
        file, label = config.file, config.label
        if config.problem:
            remarks.append(f"Left out {file}: {_reason(config.problem, file)}")
        elif isinstance(config.contents, dict) and (keys := config.contents.get("not_applied")):
            remarks.append(f"Left out {file}: the checks cannot apply {', '.join(keys)}.")
        elif label in by_label:
            remarks.append(
                f"Left out {file}: cases are named after their file, and {by_label[label]} has "
                "the same name. Rename one of them, or give it a cell of its own."
            )
        else:
            by_label[label] = file
    return sorted(by_label.values())


def _reason(problem: object, file: Path) -> str:
    return str(problem).removeprefix(f"{file}: ")
