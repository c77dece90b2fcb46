"""Tells whether two files declare the same stack. Nothing is resolved, built or downloaded."""

from collections.abc import Iterator
from pathlib import Path

from driftbisect.model.stack import ABSENT, asked_version
from driftbisect.packages import checkouts, local_files, lockfiles
from driftbisect.packages.locations import local_path
from driftbisect.packages.lockfiles.declared import DeclaredRequirements


def same_packages(one: Path, other: Path, python: str | None = None) -> bool:
    """Return whether the files declare the same, for this Python or for each that suits both.

    An included address counts as alike in both. Files that suit no common Python are never alike.
    """
    candidates = [python] if python else list(common_pythons(one, other))
    return bool(candidates) and not any(differ(one, other, each) for each in candidates)


def common_pythons(one: Path, other: Path) -> Iterator[str]:
    for python in lockfiles.pythons_for(one, download=False):
        if lockfiles.read(other, python, download=False).suits_python:
            yield python


def differ(one: Path, other: Path, python: str) -> bool:
    """Return whether the files may give different stacks with this Python."""
    old, new = (lockfiles.read(file, python, download=False) for file in (one, other))
    if old.unsuitable or new.unsuitable or beside_the_packages(old, new):
        return True
    if any(project.is_own for project in (*old.dynamic, *new.dynamic)):
        return True  # its setup.py may take the list from any file
    (facts, paths), (new_facts, new_paths) = _summary(old), _summary(new)
    return facts != new_facts or any(
        path != new_path and local_files.content_hash(path) != local_files.content_hash(new_path)
        for path, new_path in zip(paths, new_paths, strict=True)
    )


def changed_requirements(old: DeclaredRequirements, new: DeclaredRequirements) -> list[str]:
    """List the requirements that differ, as in "tqdm 4.66.0 -> >=4.67"."""
    before, after = ({n: asked_version(r) for n, r in d.requirements.items()} for d in (old, new))
    names = sorted({name for name, _ in before.items() ^ after.items()})
    return [f"{name} {before.get(name, ABSENT)} -> {after.get(name, ABSENT)}" for name in names]


def beside_the_packages(
    old: DeclaredRequirements, new: DeclaredRequirements
) -> dict[str, tuple[str, str]]:
    """Return what differs besides the packages: the chosen Python, and submodules with code.

    A submodule that is installed as a package is not among them, since its content tells.
    """
    found = {}
    if old.python_version and new.python_version and old.python_version != new.python_version:
        found["python"] = old.python_version, new.python_version
    listed = [checkouts.in_work_tree(local.path) for local in (*old.packages, *new.packages)]
    moved = checkouts.moved_submodules(old.folder.resolve(), new.folder.resolve())
    for folder, (before, after) in moved.items():
        if any(checkouts.overlap(folder, path) for path in listed):
            counts = not checkouts.is_checked_out(folder)
        else:
            counts = any(folder.rglob("*.py"))
        if counts:
            found[folder.name.lower()] = before[:9], after[:9]
    return found


def _summary(declared: DeclaredRequirements) -> tuple[str, list[Path]]:
    """Describe all that decides the file's stack, and list the paths whose content does too."""
    places = declared.locations
    urls = [*places.links, *(entry.url for entry in places.entries)]
    urls += [file.url for file in declared.files.values()]
    paths = [local.path for local in declared.packages] + list(filter(None, map(local_path, urls)))
    paths = list(filter(Path.exists, paths))
    lists = declared.requirements.values(), declared.constraints, declared.overrides
    facts = [
        [sorted(map(str, items)) for items in (*lists, declared.unnamed, declared.unread)],
        [(local.is_own or str(local.path), sorted(local.extras)) for local in declared.local],
        sorted(declared.files.items()),
        sorted((name, sorted(hashes)) for name, hashes in declared.hashes.items()),
        sorted(declared.unbuilt.items()),
        places,
    ]
    text = repr(facts)
    for number, path in sorted(enumerate(paths), key=lambda item: -len(str(item[1]))):
        text = text.replace(path.as_uri(), f"<{number}>").replace(repr(str(path)), f"<{number}>")
    return text, paths
