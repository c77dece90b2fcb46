"""Imports a stack once, and then runs each requested job traced, in forks: forks.py HOOK MODULE...

A request is a line of JSON, and the answer is a line with the worst exit code.
"""

import importlib.util
import json
import multiprocessing
import os
import runpy
import sys
import time

hook, *modules = sys.argv[1:]
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for name in modules:
    importlib.import_module(name)


def run(request, rank):
    os.environ.update(request["variables"], RANK=str(rank), LOCAL_RANK=str(rank))
    log = os.open(f"{request['folder']}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1), os.dup2(log, 2)
    os.chdir(request["folder"])
    spec = importlib.util.spec_from_file_location("startup", f"{hook}/__init__.py")
    spec.loader.exec_module(
        sys.modules.setdefault("startup", importlib.util.module_from_spec(spec))
    )
    importlib.import_module("startup.tracing").start()
    sys.argv = request["arguments"]
    sys.path[:0] = [*request["path"], os.path.dirname(sys.argv[0])]  # noqa: PTH120
    runpy.run_path(sys.argv[0], run_name="__main__")


for line in sys.stdin:
    request, context = json.loads(line), multiprocessing.get_context("fork")
    ranks = [context.Process(target=run, args=(request, n)) for n in range(request["ranks"])]
    for rank in ranks:
        rank.start()
    stop = f"{request['folder']}/stop"
    while any(r.is_alive() for r in ranks) and not any(r.exitcode for r in ranks):
        if os.path.exists(stop):  # noqa: PTH110
            break
        time.sleep(0.02)
    code = max(abs(rank.exitcode or 0) for rank in ranks)
    for rank in ranks:
        rank.kill()
    print(code, file=answers, flush=True)
