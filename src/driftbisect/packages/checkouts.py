"""Copies of the current repository as it was at a commit. The work tree is only ever read.

A path in a copied lock file means what that commit had there, and not what the work tree has now.
"""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from driftbisect.cache.folders import hold
from driftbisect.packages import revisions
from driftbisect.packages.revisions import git
from driftbisect.util import paths
from driftbisect.util.errors import UsageError

# A lock file may refer to files like these: through -r, or as members of a workspace.
_SUFFIXES = {".txt", ".in", ".pip", ".toml", ".lock"}
_NAMES = {".python-version", "setup.py", "setup.cfg"}
# Without such a file, a copy could give another stack. Any other is missed only if it is opened.
_DECIDES = re.compile(r"\.(py|toml|cfg|lock)$|requirements|\.python-version$")
_PARTIAL = (
    "This clone is partial, and git cannot fetch the file. Clone without --filter, or give "
    "actions/checkout no `filter` and no `sparse-checkout`."
)
# Larger files of those kinds are data.
LARGEST_BYTES = 20_000_000
# The modes by which git knows these.
_SUBMODULE, _LINK = "160000", "120000"
SUBMODULE_ADVICE = (
    "Run `git submodule update --init --recursive`, or give actions/checkout "
    "`submodules: recursive` and `fetch-depth: 0`."
)


@dataclass(frozen=True)
class Checkout:
    commit: str
    # The top of the work tree, and the folder in the cache that stands for it.
    top: Path
    folder: Path
    # If it is not whole, it has one path and the files that declare packages.
    is_whole: bool

    def in_work_tree(self, path: Path) -> Path:
        """Return the place in the work tree, or beside it, that a path in this copy stands for."""
        if not path.is_relative_to(self.folder):
            return path.resolve()
        if (real := path.resolve()).is_relative_to(self.folder):
            return self.top / real.relative_to(self.folder)
        return (self.top / path.relative_to(self.folder)).resolve()

    def in_copy(self, path: Path) -> Path:
        """Return the place in this copy that stands for a path in the work tree."""
        if holding(path) or not path.is_relative_to(self.top):
            return path
        return self.folder / path.relative_to(self.top)

    def content(self, path: Path) -> Path:
        """Return a file or folder with all that the commit has at the path.

        What git does not hold, such as an ignored folder of wheels, is the work tree's.
        """
        now = self.in_work_tree(path)
        if not now.is_relative_to(self.top):
            return now
        if self.is_whole:
            return self.in_copy(now) if self.in_copy(now).exists() else now
        part = now.relative_to(self.top)
        if not _has_changed(self.top, self.commit, part):
            return now
        return _partial(self.top, self.commit, part, with_content=True).folder / part


_made: dict[Path, Checkout] = {}


def holding(path: Path) -> Checkout | None:
    """Return the copy that this absolute path lies in, if it lies in one."""
    return next((made for folder, made in _made.items() if path.is_relative_to(folder)), None)


def content(path: Path) -> Path:
    """Resolve an absolute path. One in a copy leads to all that its commit has there."""
    checkout = holding(path)
    return checkout.content(path) if checkout else path.resolve()


def in_work_tree(path: Path) -> Path:
    """Resolve an absolute path. One in a copy leads to the place that it stands for."""
    checkout = holding(path)
    return checkout.in_work_tree(path) if checkout else path.resolve()


def name_of(path: Path) -> str:
    """Name a file or a folder for the user: from the current folder, and after its revision."""
    checkout, place = holding(path), os.path.relpath(in_work_tree(path))
    return f"{checkout.commit[:9]}:{place}" if checkout else place


def around(folder: Path) -> tuple[Path, Path, list[Path]] | None:
    """Return the whole repository around a folder, at the folder's revision, if it is in one.

    That is its top, the folder's place in it, and the files that git holds.
    """
    if checkout := holding(folder):
        top = checkout.content(checkout.folder)
        folder = top / checkout.in_work_tree(folder).relative_to(checkout.top)
        if holding(top):
            return top, folder, list(top.rglob("*"))
    try:
        top = Path(git("-C", folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        names = git("-C", top, "ls-files", "-z").split("\0")[:-1]
    except (UsageError, FileNotFoundError):
        return None
    return top, folder, [top / name for name in names]


def file_at(revision: str, path: str) -> Path:
    """Return a copy of the file or folder at that revision, among the files that it may refer to.

    As in git, the path starts at the top of the repository unless it begins with ./ or ../.
    """
    commit, top, part = revisions.resolve(revision), revisions.top(), _from_the_top(path)
    if not has(commit, path):
        raise UsageError(f"{revision} has no {part}, so there is nothing to compare with.")
    return _partial(top, commit, part, with_content=False).folder / part


def has(revision: str, path: str) -> bool:
    """Return whether the revision has the file or folder. The path is read as by `file_at`."""
    entries = _entries(_git_folder(revisions.top()), revisions.resolve(revision))
    part = _from_the_top(path)
    return any(entry.path.is_relative_to(part) for entry in entries)


def _from_the_top(path: str) -> Path:
    prefix = git("rev-parse", "--show-prefix").strip() if path.startswith(("./", "../")) else ""
    return Path(os.path.normpath(prefix + path))


def whole(commit: str, write: Callable[[Path], object]) -> Checkout:
    """Return a copy with all the commit's files, which `write` writes, and with its submodules."""
    return _make(revisions.top(), commit, Path(), write, is_whole=True)


def submodules(copy: Path) -> list[Path]:
    """List the submodules of the commit that this folder is a copy of."""
    return list(_submodules_at(_made[copy].top, _made[copy].commit))


def moved_submodules(one: Path, other: Path) -> dict[Path, tuple[str, str]]:
    """Return both commits of each submodule that differs between the revisions of two files.

    A submodule goes by its folder in the work tree.
    """
    copies = holding(one), holding(other)
    if not (known := copies[0] or copies[1]):
        return {}
    before, after = (
        _submodules_at(known.top, copy.commit) if copy else _submodules_now(known.top)
        for copy in copies
    )
    moved = [path for path in sorted(before.keys() & after.keys()) if before[path] != after[path]]
    return {known.top / path: (before[path], after[path]) for path in moved}


@dataclass(frozen=True)
class _Entry:
    path: Path
    mode: str
    hash: str


@dataclass(frozen=True)
class _Submodule:
    path: Path
    commit: str
    git_folder: Path


@functools.cache
def _partial(top: Path, commit: str, part: Path, with_content: bool) -> Checkout:
    """Copy the files that declare packages, and this file or, `with_content`, this folder."""
    git_folder = _git_folder(top)
    entries = [entry for entry in _entries(git_folder, commit) if entry.mode != _SUBMODULE]
    own = {e for e in entries if e.path == part or (with_content and part in e.path.parents)}
    named = set(filter(_may_declare, entries))
    lacking = _lacking(git_folder, commit, own | named)
    for entry in lacking:
        is_near = entry in own or entry.path.parent in part.parents
        if entry.path == part or (is_near and _DECIDES.search(str(entry.path))):
            raise UsageError(f"{entry.path} cannot be read at {commit[:9]}. {_PARTIAL}")

    def write(folder: Path) -> None:
        small = _small(git_folder, list(named.difference(lacking)))
        _write(git_folder, commit, folder, own.difference(lacking).union(small))

    return _make(top, commit, part, write, with_submodules=with_content, lacking=lacking)


def _lacking(git_folder: Path, commit: str, entries: set[_Entry]) -> list[_Entry]:
    """List the files whose content a partial clone lacks, and that git cannot fetch now."""
    objects = "rev-list", "--objects", "--no-object-names", "--missing=print", f"{commit}^{{tree}}"
    absent = set(re.findall(r"^\?(\w+)", git("--git-dir", git_folder, *objects), re.M))
    lacking = [e for e in entries if e.hash in absent]
    # Each try may take long, so the first failure ends them. What matters most comes first.
    lacking.sort(key=lambda e: (not _DECIDES.search(str(e.path)), not _may_declare(e), e.path))
    with contextlib.suppress(UsageError):
        while lacking:
            git("--git-dir", git_folder, "cat-file", "-e", lacking[0].hash)
            del lacking[0]
    return lacking


def _make(
    top: Path,
    commit: str,
    part: Path,
    write: Callable[[Path], object],
    with_submodules: bool = True,
    is_whole: bool = False,
    lacking: Sequence[_Entry] = (),
) -> Checkout:
    """Fill a folder in the cache, unless another run has. It appears only when it is complete."""
    submodules = list(_fetched(top, _git_folder(top), commit, part)) if with_submodules else None
    key = paths.digest(top, commit, part, submodules, is_whole, *lacking)
    folder = paths.cache().resolve() / "repositories" / key
    hold(folder)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            write(copy := Path(scratch, "files"))
            for inner in submodules or []:
                entries = _entries(inner.git_folder, inner.commit)
                _write(inner.git_folder, inner.commit, copy / inner.path, entries)
            for path in _submodules_at(top, commit):
                (copy / path).mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # another run was quicker
                copy.rename(folder)
    return _made.setdefault(folder, Checkout(commit, top, folder, is_whole))


def _write(git_folder: Path, commit: str, folder: Path, entries: Iterable[_Entry]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    there = "-C", folder, "--git-dir", git_folder, "--work-tree", folder
    names = "\0".join(str(entry.path) for entry in entries)
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
        git(*there, "read-tree", commit, GIT_INDEX_FILE=f"{scratch}/index")
        git(
            *there,
            "checkout-index",
            "-z",
            "--stdin",
            stdin=names,
            GIT_INDEX_FILE=f"{scratch}/index",
        )


def _may_declare(entry: _Entry) -> bool:
    """Return whether the file may declare packages, or is a link that may lead to such a file."""
    return entry.path.suffix in _SUFFIXES or entry.path.name in _NAMES or entry.mode == _LINK


def _small(git_folder: Path, entries: list[_Entry]) -> list[_Entry]:
    hashes = "".join(f"{entry.hash}\n" for entry in entries)
    sizes = git("--git-dir", git_folder, "cat-file", "--batch-check=%(objectsize)", stdin=hashes)
    return [e for e, size in zip(entries, sizes.split(), strict=True) if int(size) <= LARGEST_BYTES]


def _fetched(top: Path, git_folder: Path, commit: str, part: Path) -> Iterator[_Submodule]:
    """Yield the submodules in or around this part of the commit, and theirs.

    One that the user has never fetched stays empty, as it is in the work tree.
    """
    for entry in _entries(git_folder, commit):
        if entry.mode != _SUBMODULE or not overlap(entry.path, part):
            continue
        folder = top / entry.path
        own = _git_folder(folder) if is_checked_out(folder) else git_folder / "modules" / entry.path
        if not own.is_dir():
            continue
        try:
            inner = list(_fetched(folder, own, entry.hash, Path()))
        except UsageError:
            raise UsageError(
                f"The submodule {entry.path} cannot be read at its commit {entry.hash[:9]}. Fetch "
                "its history. With actions/checkout, that takes `fetch-depth: 0`."
            ) from None
        yield _Submodule(entry.path, entry.hash, own)
        yield from (_Submodule(entry.path / s.path, s.commit, s.git_folder) for s in inner)


def is_checked_out(submodule: Path) -> bool:
    return (submodule / ".git").exists()


def overlap(one: Path, other: Path) -> bool:
    """Return whether either path lies in the other."""
    return one.is_relative_to(other) or other.is_relative_to(one)


@functools.cache
def _has_changed(top: Path, commit: str, part: Path) -> bool:
    """Return whether the commit has this path, and the work tree has something else there."""
    held = [e.path for e in _entries(_git_folder(top), commit) if overlap(e.path, part)]
    if not held:
        return False
    outer = min(part, held[0])  # git does not look into a submodule
    diff = "diff", "--name-only", "--no-renames", "--ignore-submodules=none", commit
    try:
        changed = git("-C", top, *diff, "--", outer)
    except UsageError:  # a partial clone lacks what it would be compared with
        return True
    return bool(
        changed or git("-C", top, "ls-files", "--others", "--exclude-standard", "--", outer)
    )


def _submodules_at(top: Path, commit: str) -> dict[Path, str]:
    return {e.path: e.hash for e in _entries(_git_folder(top), commit) if e.mode == _SUBMODULE}


def _submodules_now(top: Path) -> dict[Path, str]:
    """Return the commit that each submodule is at or, if it is empty, should be at."""
    found = {}
    for line in git("-C", top, "ls-files", "--stage", "-z").split("\0"):
        if line.startswith(_SUBMODULE):
            path = Path(line.partition("\t")[2])
            head = is_checked_out(top / path) and git("-C", top / path, "rev-parse", "HEAD").strip()
            found[path] = head or line.split()[1]
    return found


@functools.cache
def _entries(git_folder: Path, commit: str) -> list[_Entry]:
    entries = []
    # A submodule that has been removed still names its lost folder as its work tree.
    there = "--git-dir", git_folder, "--work-tree", git_folder
    for line in git(*there, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")[:-1]:
        details, _, name = line.partition("\t")
        mode, _, hash_ = details.split()
        entries.append(_Entry(Path(name), mode, hash_))
    return entries


@functools.cache
def _git_folder(work_tree: Path) -> Path:
    return Path(git("-C", work_tree, "rev-parse", "--absolute-git-dir").rstrip("\n"))
