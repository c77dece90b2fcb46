"""`python -m harness REQUEST`: reads a JSON request from a file, and answers in JSON lines.

A request holds the user's "settings", the check "files", and the "folders" that those files may
import from. The answer is one line that lists their cases. If the request also names "cases", they
are run, and the answer is one line with the verdict on each.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import libraries, settings
from .cases import Reads, declared_reads, rank_count
from .runner import catalogue


def describe(entry: catalogue.Entry) -> dict[str, Any]:
    """Return what the outer tool must know of a case to select it and to store its result."""
    reads = declared_reads(entry.case)
    return {
        "file": str(entry.file),
        "quick": entry.quick,
        "needs": [*libraries.ALWAYS_NEEDED, *entry.case.needs],
        "ranks": rank_count(entry.case),
        # A case that has not declared what it reads may read any setting.
        "declared": reads is not None,
        "reads": dataclasses.asdict(reads or Reads()),
    }


def run(entries: dict[str, catalogue.Entry], request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Run the requested cases, and yield each verdict as soon as it is known."""
    from .runner import preload, schedule  # imported here, to keep a listing quick

    cases = {name: entries[name].case for name in request["cases"]}
    needs = {package for case in cases.values() for package in case.needs}
    preload.preload(needs, request["device"])
    for name, verdict in schedule.run(cases, request["gpus"], request["jobs"], request["timeout"]):
        yield {"case": name, **dataclasses.asdict(verdict)}


def main() -> None:
    # Answers keep the real standard output. Whatever the libraries print goes to standard error.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.loads(Path(sys.argv[1]).read_bytes())
    settings.take(request["settings"])
    sys.path += request["folders"]  # last, so that a user's file never hides a library
    try:
        entries = catalogue.load(map(Path, request["files"]))
    except catalogue.BrokenCheck as error:
        sys.exit(str(error))
    if "cases" in request:
        for answer in run(entries, request):
            print(json.dumps(answer), file=answers, flush=True)
    else:
        listing = {name: describe(entry) for name, entry in entries.items()}
        print(json.dumps(listing), file=answers, flush=True)
    os._exit(0)  # unloading torch takes a second and achieves nothing


if __name__ == "__main__":
    main()
