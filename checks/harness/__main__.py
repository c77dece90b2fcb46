"""`python -m harness REQUEST`: reads a JSON request from a file, and answers in JSON lines.

{"files": [...], "folders": [...]} lists the cases in those check files, which may import from
those folders. With "cases", "device" and "timeout" as well, it runs those cases.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import catalogue
from .cases import rank_count


def describe(entries: dict[str, catalogue.Entry]) -> Iterator[dict[str, Any]]:
    for name, entry in entries.items():
        yield {
            "id": name,
            "file": str(entry.file),
            "quick": entry.quick,
            "needs": ["numpy", *entry.case.needs],
            "ranks": rank_count(entry.case),
        }


def run(entries: dict[str, catalogue.Entry], request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from . import launch, libraries

    libraries.preload(request["device"])
    for name in request["cases"]:
        started = time.monotonic()
        verdict = launch.run_case(entries[name].case, request["device"], request["timeout"])
        yield {"case": name, "seconds": time.monotonic() - started, **dataclasses.asdict(verdict)}


def main() -> None:
    # Answers keep the real standard output. Whatever the libraries print goes to standard error.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.loads(Path(sys.argv[1]).read_bytes())
    sys.path += request["folders"]  # last, so that a user's file never hides a library
    try:
        entries = catalogue.load(map(Path, request["files"]))
    except catalogue.BrokenCheck as error:
        sys.exit(str(error))
    for answer in run(entries, request) if "cases" in request else describe(entries):
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)  # unloading torch takes a second and achieves nothing


if __name__ == "__main__":
    main()
