"""Runs that are killed, stopped, or share their cache."""

import contextlib
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from support import toy
from support.tool import alive, eventually

FOUND = [("lib", "regression", "1.1", "1.2"), ("lib", "fix", "1.2", "1.3")]
# The rank and a process that it started both sleep, and neither takes a hint.
STUCK = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
os.fork()
open(f"{folder}/{{os.getpid()}}.pid", "w")
time.sleep(600)
"""


@pytest.fixture
def bisect(tool, index):
    index.series("lib", [{"b": 2}, {"b": 2}, {"a": 2, "b": 2}, {"a": 2}])
    return ["bisect", "lib", "1.0", "1.3", *toy.install(tool)]


def stored(cache):
    """When each result was stored."""
    with contextlib.closing(sqlite3.connect(cache / "results.sqlite")) as store:
        try:
            return set(store.execute("SELECT key, attempt, stored_at FROM results"))
        except sqlite3.OperationalError:  # killed before there was a table
            return set()


@pytest.mark.parametrize("wanted", [8, pytest.param(50, marks=pytest.mark.slow)])
def test_a_killed_bisect_goes_on_from_where_it_was(tool, bisect, wanted):
    cache, dice, kills = Path(tool.env["DRIFTBISECT_CACHE"]), random.Random(0), 0
    tool("list")  # compiles what would make the first run slower than the others
    started = time.monotonic()
    assert tool(*bisect).findings == FOUND
    whole, needed = time.monotonic() - started, len(stored(cache))

    while kills < wanted:
        (cache / "results.sqlite").unlink()
        shutil.rmtree(cache / "environments")
        while True:
            known, process = stored(cache), tool.start(*bisect)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(dice.uniform(0.05, 0.35) * whole if kills < wanted else None)
            process.kill()
            run = tool.finish(process)
            assert known <= stored(cache)
            if run.code != -signal.SIGKILL:
                break
            kills += 1
        assert (run.code, run.findings) == (0, FOUND)
        assert sum(not result["cached"] for result in run.results) == needed - len(known)


def test_a_half_built_environment_is_built_anew(tool, index, tmp_path):
    index.add("lib", "1.0", "VALUE = 1")
    check = ["check", "lib==1.0", "--rerun", "--run", "python -c 'import lib'"]
    assert tool(*check).code == 0
    (module,) = (tmp_path / "my cache").glob("environments/*/lib/*/*/lib/__init__.py")
    module.unlink()
    (module.parents[4] / "driftbisect-ready").unlink()
    assert tool(*check).code == 0
    assert module.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_rank(tool, index, tmp_path, number):
    index.series("lib", [1])
    index.add("lib", "1.1", STUCK.format(folder=tmp_path), "2024-03-01")
    process = tool.start("bisect", "lib", "1.0", "1.1", *toy.install(tool))
    eventually(lambda: len(list(tmp_path.glob("*.pid"))) >= 2)
    process.send_signal(number)
    # GitHub waits this long after SIGINT, and then gives up on a polite end.
    eventually(lambda: not any(alive(file.stem) for file in tmp_path.glob("*.pid")), seconds=7.5)
    run = tool.finish(process)
    if number != signal.SIGKILL:
        assert (run.code, run.report["error"][:11]) == (3, "Interrupted")
        assert [result["outcome"] for result in run.results] == ["pass", "pass"]


@pytest.mark.slow
def test_four_runs_share_one_cache(tool, bisect):
    processes = [tool.start(*bisect, "--out", f"out{number}") for number in range(4)]
    for number, run in enumerate(list(map(tool.finish, processes))):
        run.out = tool.folder / f"out{number}"
        assert (run.code, run.findings) == (0, FOUND)
