"""`python -m harness REQUEST`: reads a JSON request from a file, and answers in JSON lines.

A request holds the "settings", the check "files" and the "folders" that those may import from. The
answer lists their cases or, if the request names "cases", gives a verdict on each.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import catalogue, settings
from .cases import rank_count


def describe(entries: dict[str, catalogue.Entry]) -> dict[str, Any]:
    return {
        name: {
            "file": str(entry.file),
            "quick": entry.quick,
            "needs": ["numpy", *entry.case.needs],
            "ranks": rank_count(entry.case),
        }
        for name, entry in entries.items()
    }


def run(entries: dict[str, catalogue.Entry], request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from . import libraries, schedule

    cases = {name: entries[name].case for name in request["cases"]}
    libraries.preload({name for case in cases.values() for name in case.needs}, request["device"])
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
    for answer in run(entries, request) if "cases" in request else [describe(entries)]:
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)  # unloading torch takes a second and achieves nothing


if __name__ == "__main__":
    main()
