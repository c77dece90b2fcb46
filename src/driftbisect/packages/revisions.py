"""Asks git about the revisions of the current repository."""

import os
import subprocess
from datetime import datetime
from pathlib import Path

from driftbisect.util.errors import UsageError

_SHALLOW = (
    "This clone is shallow. Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
)


def resolve(revision: str) -> str:
    """Return the full hash of the commit."""
    is_shallow = _is_shallow()
    try:
        return git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except UsageError:
        hint = _SHALLOW if is_shallow else "If it is on a remote, fetch it first."
        raise UsageError(f"This repository has no revision {revision}. {hint}") from None


def head_at(time: datetime) -> str:
    """Return the commit that the current branch was at then."""
    before = f"--before={time.isoformat()}"
    if commit := git("rev-list", "--max-count=1", "--first-parent", before, "HEAD").strip():
        return commit
    hint = f" {_SHALLOW}" if _is_shallow() else ""
    raise UsageError(f"This branch has no commit from before {time:%Y-%m-%d %H:%M}.{hint}")


def _is_shallow() -> bool:
    return git("rev-parse", "--is-shallow-repository").strip() == "true"


def top() -> Path:
    return Path(git("rev-parse", "--show-toplevel").rstrip("\n")).resolve()


def count_between(one: str, other: str) -> int:
    """Return how many commits lead to only one of the two. Raise an error if they are unrelated."""
    try:
        git("merge-base", one, other)
    except UsageError:
        raise UsageError(f"{one[:9]} and {other[:9]} share no history here. {_SHALLOW}") from None
    return int(git("rev-list", "--count", f"{one}...{other}"))


def parents_of_head() -> list[str]:
    """Return the hashes of HEAD's parents, also where a shallow clone lacks those commits."""
    header = git("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def fork_point(revision: str) -> str:
    """Return the newest commit that HEAD and the revision both contain."""
    commit = resolve(revision)
    try:
        return git("merge-base", "HEAD", commit).strip()
    except UsageError:
        raise UsageError(f"HEAD and {revision} share no history here. {_SHALLOW}") from None


def earlier_name(file: Path, earlier: str, later: str) -> Path | None:
    """Return what a file of the later commit was called in the earlier, if it has been renamed."""
    renames = ["--find-renames", "--diff-filter=R", "--name-status", "-z"]
    words = git("diff-tree", "-r", *renames, earlier, later).split("\0")
    return next(
        (Path(old) for old, new in zip(words[1::3], words[2::3], strict=True) if Path(new) == file),
        None,
    )


def git(*arguments: str | Path, stdin: str = "", **variables: str) -> str:
    """Run git so that it changes nothing by the way, and downloads no large file."""
    careful = {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", "GIT_LFS_SKIP_SMUDGE": "1"}
    answer = subprocess.run(
        ["git", *arguments],
        input=os.fsencode(stdin),
        capture_output=True,
        env=os.environ | careful | variables,
    )
    if answer.returncode:
        raise UsageError(f"git says: {os.fsdecode(answer.stderr).strip()}")
    return os.fsdecode(answer.stdout)
