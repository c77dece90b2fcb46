"""Finds the cases that only the stack knows of, such as one for each of its architectures.

A check file offers them through a function `discover()`, which runs inside the stack.
"""

from __future__ import annotations

import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..cases import BrokenCheck, case_id
from ..judging import errors
from ..judging.verdict import Verdict
from . import preload
from .catalogue import Entry
from .workers import Exited, Workers

SECONDS = 600.0


def needs(entries: dict[str, Entry]) -> set[str]:
    """Return the packages that discover() may use: those that all its file's listed cases need."""
    return {name for file in _files(entries) for name in _needs(entries, file)}


def find(entries: dict[str, Entry], device: str) -> tuple[dict[str, Entry], dict[str, Verdict]]:
    """Return the entries with the discovered ones added.

    Also return the verdict on each check, by name, whose packages are missing or fail to import.
    """
    found, failures = dict(entries), {}
    for file, entry in _files(entries).items():
        # In a process of its own, because a process whose imports have started CUDA cannot fork.
        with Workers() as workers:
            workers.start("", partial(_discover, entry, _needs(entries, file), device))
            workers.wait(SECONDS)
        reply = workers.replies.get("")
        if isinstance(reply, Verdict):
            reply.log = workers.log.decode(errors="replace")
            failures[file.stem] = reply
        elif isinstance(reply, list):
            for case in reply:
                found.setdefault(
                    case_id(file, case), replace(entry, case=case, quick=False, on_change=())
                )
        else:
            how = errors.from_exit(reply).message if isinstance(reply, Exited) else reply
            log = workers.log.decode(errors="replace")
            raise BrokenCheck(f"{log}\ndiscover() in {file} failed: {how or 'it did not finish'}")
    return found, failures


def verdict_on_absent(name: str, failures: dict[str, Verdict]) -> Verdict:
    """Return the verdict on a case that only another stack has."""
    check, _, labels = name.removesuffix("]").partition("[")
    return failures.get(check) or Verdict("skip", message=f"this stack has no {labels}")


def _discover(entry: Entry, packages: set[str], device: str) -> object:
    assert entry.discover
    try:
        return list(entry.discover())
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return preload.require(packages, device) or f"{type(error).__name__}: {error}"


def _files(entries: dict[str, Entry]) -> dict[Path, Entry]:
    return {entry.file: entry for entry in entries.values() if entry.discover}


def _needs(entries: dict[str, Entry], file: Path) -> set[str]:
    return set.intersection(*(set(e.case.needs) for e in entries.values() if e.file == file))
