"""Reads the user's lock files as they were at another revision of the current git repository."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path, PurePosixPath

from driftbisect.cache.folders import hold
from driftbisect.util import paths
from driftbisect.util.errors import UsageError

# A lock file may refer to files like these: through -r, or as members of a workspace.
_SUFFIXES = {".txt", ".in", ".pip", ".toml", ".lock"}
_NAMES = {".python-version", "setup.py", "setup.cfg"}
# Larger files of those kinds are data.
LARGEST_BYTES = 20_000_000

_SHALLOW = (
    "This clone is shallow. Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
)


def file_at(revision: str, path: str) -> Path:
    """Return a copy of the file or folder at that revision, among the files that it may refer to.

    As in git, the path starts at the top of the repository unless it begins with ./ or ../.
    The work tree and the index are left alone.
    """
    commit = resolve(revision)
    prefix = _git("rev-parse", "--show-prefix").strip() if path.startswith(("./", "../")) else ""
    target = PurePosixPath(os.path.normpath(prefix + path))

    sizes = _file_sizes(commit)
    if not any(file.is_relative_to(target) for file in sizes):
        raise UsageError(f"{revision} has no {target}, so there is nothing to compare with.")
    wanted = [
        file
        for file, size in sizes.items()
        if file == target or (size <= LARGEST_BYTES and _may_declare_packages(file))
    ]

    folder = paths.cache() / "repositories" / paths.digest(commit, target)
    hold(folder)
    _check_out(commit, wanted, folder)
    return folder / target


def resolve(revision: str) -> str:
    """Return the full hash of the commit."""
    is_shallow = _git("rev-parse", "--is-shallow-repository").strip() == "true"
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except UsageError:
        hint = _SHALLOW if is_shallow else "If it is on a remote, fetch it first."
        raise UsageError(f"This repository has no revision {revision}. {hint}") from None


def top() -> Path:
    return Path(_git("rev-parse", "--show-toplevel").rstrip("\n")).resolve()


def count_between(one: str, other: str) -> int:
    """Return how many commits lead to only one of the two. Raise an error if they are unrelated."""
    try:
        _git("merge-base", one, other)
    except UsageError:
        raise UsageError(f"{one[:9]} and {other[:9]} share no history here. {_SHALLOW}") from None
    return int(_git("rev-list", "--count", f"{one}...{other}"))


def parents_of_head() -> list[str]:
    """Return the hashes of HEAD's parents, also where a shallow clone lacks those commits."""
    header = _git("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def fork_point(revision: str) -> str:
    """Return the newest commit that HEAD and the revision both contain."""
    commit = resolve(revision)
    try:
        return _git("merge-base", "HEAD", commit).strip()
    except UsageError:
        raise UsageError(f"HEAD and {revision} share no history here. {_SHALLOW}") from None


def _may_declare_packages(file: PurePosixPath) -> bool:
    return file.suffix in _SUFFIXES or file.name in _NAMES


def _file_sizes(commit: str) -> dict[PurePosixPath, int]:
    sizes = {}
    for entry in _git("ls-tree", "-r", "-l", "-z", "--full-tree", commit).split("\0")[:-1]:
        details, _, name = entry.partition("\t")
        _, kind, _, size = details.split()
        if kind == "blob":
            sizes[PurePosixPath(name)] = int(size)
    return sizes


def _check_out(commit: str, files: list[PurePosixPath], folder: Path) -> None:
    """Write the files into the folder, unless another run has. It appears only when it is whole."""
    if folder.exists():
        return
    work_tree = str(top())
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        index, copy = f"{scratch}/index", Path(scratch, "files")
        copy.mkdir()
        _git("-C", work_tree, "read-tree", commit, GIT_INDEX_FILE=index)
        names = "\0".join(map(str, files))
        arguments = ["checkout-index", f"--prefix={copy}/", "-z", "--stdin"]
        _git(
            "-C", work_tree, *arguments, stdin=names, GIT_INDEX_FILE=index, GIT_LFS_SKIP_SMUDGE="1"
        )
        with contextlib.suppress(OSError):  # another run was quicker
            copy.rename(folder)


def _git(*arguments: str, stdin: str = "", **variables: str) -> str:
    answer = subprocess.run(
        ["git", *arguments],
        input=os.fsencode(stdin),
        capture_output=True,
        env={**os.environ, **variables},
    )
    if answer.returncode:
        raise UsageError(f"git says: {os.fsdecode(answer.stderr).strip()}")
    return os.fsdecode(answer.stdout)
