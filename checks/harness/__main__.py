"""`python -m harness REQUEST`: reads a JSON request from a file, and answers in JSON lines.

A request holds the user's "settings", the check "files", and the "folders" that those files may
import from. The answer is one line that lists their cases. If the request also names "cases", they
are run, and the answer is one line with the verdict on each.

With "discover", a listing also holds the cases that are found on this stack. A run writes trace
files into the folder "traces". A case loads its saved files from the folder that "saved" gives it,
and saves missing ones there if "may_save" is true. The cases in "warm" may run in the processes of
earlier ones. With "nodes", it starts an agent on each, whose own request says where to "serve".

A request may instead ask for the "options" of a library, or for the stand-alone "script" of a case.
Or it gives parsed "configs", each with the name of its library, and asks what the libraries make of
them. Each of these is answered in one line.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import libraries, settings
from .cases import BrokenCheck, Reads, SavedCase, declared_reads, rank_count
from .runner import catalogue


def describe(name: str, entry: catalogue.Entry) -> dict[str, Any]:
    """Return what the outer tool must know to select a case, store its result and report it."""
    declared = declared_reads(entry.case)
    reads, needs = declared or Reads(), entry.case.needs
    return {
        "file": str(entry.file),
        "quick": entry.quick,
        "on_change": entry.on_change,
        "needs": [*libraries.ALWAYS_NEEDED, *needs],
        "tests": [package for package in needs if package not in libraries.ALWAYS_NEEDED],
        "ranks": rank_count(entry.case),
        "discovers": entry.discover is not None,
        "saves": isinstance(entry.case, SavedCase),
        # A case that has not declared what it reads may read any setting.
        "declared": declared is not None,
        "configs": [*reads.configs, *reads.ds_configs, *reads.accelerate_configs],
        "training_run": reads.training_run,
        "wording": entry.title.for_case(name, libraries.labels(needs)),
    }


def listing(entries: dict[str, catalogue.Entry], request: dict[str, Any]) -> dict[str, Any]:
    """Describe each case by its id."""
    if request.get("discover"):
        from .runner import discovery, preload  # imported here, to keep a listing quick

        preload.preload([], "cpu")
        entries, _ = discovery.find(entries, "cpu")
    return {name: describe(name, entry) for name, entry in entries.items()}


def config(name: str, contents: Any) -> dict[str, Any]:
    """Return what the library makes of the contents of one of its config files."""
    library = libraries.registry().get(name) or libraries.Library(name, modules=())
    try:
        read = library.read_config(contents)
    except libraries.BadConfig as error:
        return {"problem": str(error)}
    except Exception as error:  # one odd file must not stop the others
        return {"problem": f"reading it for {name} raised {type(error).__name__}: {error}"}
    return {
        "contents": read,
        "traits": library.traits(read) if library.traits else {},
        "most_like": library.most_like and library.most_like(read),
    }


def options(name: str) -> dict[str, list[str]]:
    """Return the names of the library's options, by the class that takes them."""
    from .runner import preload

    library = libraries.registry().get(name)
    if not (library and library.options):
        return {}
    preload.preload([name], "cpu")
    return dict(library.options())


def script(files: list[str], case: str, **failure: Any) -> dict[str, str]:
    """Return the case as a "program" that needs no harness, or say "why_not"."""
    from .script import NoScript, hide_what_is_private, write

    hide_what_is_private()
    try:
        return {"program": write(catalogue.load(map(Path, files))[case].case, **failure)}
    except NoScript as reason:
        return {"why_not": str(reason)}


def answers_to(request: dict[str, Any]) -> Iterable[dict[str, Any]]:
    if "options" in request:
        return [options(request["options"])]
    if "configs" in request:
        return [{"configs": [config(*file) for file in request["configs"]]}]
    if "script" in request:
        return [script(request["files"], **request["script"])]
    entries = catalogue.load(map(Path, request["files"]))
    return run(entries, request) if "cases" in request else [listing(entries, request)]


def run(entries: dict[str, catalogue.Entry], request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Run the requested cases, and yield each verdict as soon as it is known."""
    from .runner import discovery, nodes, preload, schedule
    from .runner.run_case import Storage

    names, device = request["cases"], request["device"]
    needs = {package for name in names if name in entries for package in entries[name].case.needs}
    has_unknown = not all(name in entries for name in names)
    if has_unknown:
        needs |= discovery.needs(entries)
    if "serve" in request:
        preload.preload(needs, device)
        yield from nodes.serve(**request["serve"], gpus=request["gpus"])
        return
    with nodes.starting_agents(request):
        preload.preload(needs, device)

    if has_unknown:
        entries, failures = discovery.find(entries, device)
        for name in names:
            if name not in entries:
                verdict = discovery.verdict_on_absent(name, failures)
                yield {"case": name, **dataclasses.asdict(verdict)}

    cases = {name: entries[name].case for name in names if name in entries}
    traces = Path(request["traces"]).resolve() if request.get("traces") else None
    saved = {name: Path(folder).resolve() for name, folder in request.get("saved", {}).items()}
    storage = Storage(traces, saved, request.get("may_save", False))
    warm = frozenset(request.get("warm", []))
    limits = schedule.Limits(request["gpus"], request["jobs"], request["timeout"], warm)
    for name, verdict in schedule.run(cases, limits, storage):
        yield {"case": name, **dataclasses.asdict(verdict)}


def main() -> None:
    # Answers keep the real standard output. Whatever the libraries print goes to standard error.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.loads(Path(sys.argv[1]).read_bytes())
    settings.take({**request["settings"], "folders": request["folders"]})
    # Or transformers would take the check `kernels` for the package of that name.
    sys.path = [entry for entry in sys.path if Path(entry) != Path(__file__).parents[1]]
    sys.path += request["folders"]  # last, so that a user's file never hides a library
    try:
        for answer in answers_to(request):
            print(json.dumps(answer), file=answers, flush=True)
    except BrokenCheck as error:
        sys.exit(str(error))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # an ordinary exit would wait for the processes that wait for cases
    os._exit(0)  # unloading torch takes a second and achieves nothing


if __name__ == "__main__":
    main()
