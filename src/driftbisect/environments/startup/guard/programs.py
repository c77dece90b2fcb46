"""Runs a program such as `rm` or `aws`, unless that would change a file of the user's or upload.

Scripts with these names come first on the job's PATH: python -m THIS_MODULE PROGRAM ARGUMENT...
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import users_files
from .stopping import stop

_COPY = ("cp", "mv", "ln", "install", "rsync", "scp")
_CLOUD = ("aws", "gsutil", "gcloud", "azcopy", "rclone", "s3cmd", "s5cmd")
NAMES = ("rm", "mkdir", "touch", "tee", "truncate", "curl", "git", *_COPY, *_CLOUD)
_REMOTE = re.compile(r"[\w.@-]+:")
_SENDS_DATA = re.compile(r"-[a-zA-Z]*[TdF]|--(upload-file|data|form|json)")


def _uploads(program: str, flags: Sequence[str], operands: Sequence[str]) -> bool:
    if program == "git":
        return "push" in operands[:3]
    if program == "curl":
        return any(map(_SENDS_DATA.match, flags))
    if program in _CLOUD:
        places = [one for one in operands if _REMOTE.match(one) or os.path.lexists(one)]
        writes = {"cp", "copy", "copyto", "mv", "move", "sync", "rsync", "put", "rm", "delete"}
        return bool(writes.intersection(operands) and places and _REMOTE.match(places[-1]))
    return program in ("rsync", "scp") and any(map(_REMOTE.match, operands[-1:]))


def _changed(program: str, operands: Sequence[str]) -> Iterator[str]:
    """Yield the full path of each file that the program may replace or remove."""
    if program in ("rm", "tee", "truncate", "mv"):
        own = operands[:-1] if program == "mv" else operands
        yield from (users_files.resolved(one, program in ("tee", "truncate")) for one in own)
    if program in _COPY and len(operands) > 1:
        *sources, target = operands
        for source in sources:
            # With a slash at its end, a source may stand for what it holds.
            name = "" if source.endswith(("/", "/.")) else Path(source).name
            inside = str(Path(target, name)) if Path(target).is_dir() else target
            yield users_files.resolved(inside, follows_links=program in ("cp", "scp"))
            if Path(source).is_dir():
                for file in Path(source).rglob("*"):
                    yield os.path.realpath(Path(inside, file.relative_to(source)))


def main(program: str, *arguments: str) -> None:
    flags = [one for one in arguments if one.startswith("-")]
    operands = [one for one in arguments if not one.startswith("-")]
    name = Path(program).name
    if _uploads(name, flags, operands):
        stop(f"it would upload with {name}")
    if name in ("mkdir", "touch"):
        for made in (Path(one).resolve() for one in operands):
            for missing in (one for one in (made, *made.parents) if not os.path.lexists(one)):
                users_files.mark("new", str(missing))
    for path in _changed(name, operands):
        is_only_filled = name != "rm" and name != "mv" and Path(path).is_dir()
        if not os.path.lexists(path):
            users_files.mark("new", path)
        elif users_files.is_the_users(path) and not is_only_filled:
            stop(f"{name} would change {path}")
    os.execv(program, [name, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
