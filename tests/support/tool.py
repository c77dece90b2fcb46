"""Runs driftbisect as a user does."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from support import forked

PYTHON = f"3.{sys.version_info.minor}"
PROGRAM = [sys.executable, "-m", "driftbisect"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def findings(self):
        return [(f["package"], f["kind"], f["before"], f["after"]) for f in self.report["findings"]]

    @property
    def results(self):
        return [result for probe in self.report["probes"] for result in probe["results"]]

    @property
    def by_case(self):
        return {result["case"]: result for result in self.results}


class Tool:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.program = PROGRAM

    def start(self, *arguments):
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        stdout, stderr = process.communicate()
        return self._ended(process.returncode, stdout, stderr)

    def __call__(self, *arguments):
        if self.program != PROGRAM:
            return self.finish(self.start(*arguments))
        return self._ended(*forked.run(list(map(str, arguments)), self.folder, self.env))

    def _ended(self, code, stdout, stderr):
        print(stdout, stderr)
        return Run(code, stdout, stderr, self.folder / "driftbisect-out")

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
