"""Time and memory at the usual size and at ten times that: python benchmarks/scale.py

The checks need no torch and the index is local, so what is measured is the tool itself.
"""

import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import toy
from support.index import Index

USUAL = {"cases": 200, "cells": 10, "stored": 10_000}
LOG = "print('a line of the log, as long as DeepSpeed writes them\\n' * 400)"


def measure(index, cases=20, cells=1, stored=0):
    """Seconds, and the outer process's peak in MB. Every case fails, and leaves 20 kB of log."""
    with tempfile.TemporaryDirectory() as top:
        Path(top, "mine").mkdir()
        Path(top, "mine/toy.py").write_text(toy.CHECK.replace('"ab"', f"map(str, range({cases}))"))
        versions = [f"1.{minor}" for minor in range(cells)]
        matrix = f'checks = ["mine"]\n[cells.c]\nk = "toy"\nversions.lib = {versions}'
        Path(top, "version_matrix.toml").write_text(matrix)
        env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        env |= {"DRIFTBISECT_CACHE": f"{top}/cache", "UV_DEFAULT_INDEX": f"{index.url}/simple"}
        env |= {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": f"{top}/uv", "CUDA_VISIBLE_DEVICES": ""}
        run(["check", "lib==1.0", "-k", "toy[0]"], top, env)
        fill(Path(top, "cache/results.sqlite"), stored)
        return run(["matrix"], top, env)


def fill(file, count):
    with contextlib.closing(sqlite3.connect(file)) as store, store:
        row = store.execute("SELECT * FROM results").fetchone()
        rows = ((os.urandom(12).hex(), *row[1:-1], row[-1][:2000]) for _ in range(count))
        store.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", rows)


def run(arguments, folder, env):
    started, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "driftbisect", *arguments]
    quiet = subprocess.DEVNULL
    process = psutil.Popen(command, cwd=folder, env=env, stdout=quiet, stderr=quiet)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode != 1:
        sys.exit(Path(folder, "driftbisect-out/report.md").read_text()[:2000])
    return time.monotonic() - started, peak / 1e6


def main():
    with Index() as index:
        index.add("setuptools", "1.0")
        index.add("numpy", "1.0", files={"numpy.pth": str(Path(numpy.__file__).parents[1])})
        for minor in range(10 * USUAL["cells"]):
            index.add("lib", f"1.{minor}", f"{LOG}\nVALUE = 2")
        for what, usual in USUAL.items():
            small, large = (measure(index, **{what: size}) for size in (usual, 10 * usual))
            print(
                f"{usual} to {10 * usual} {what}: {small[0]:.1f} s to {large[0]:.1f} s "
                f"({large[0] / small[0]:.1f} times), {small[1]:.0f} MB to {large[1]:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
