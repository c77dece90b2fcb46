"""The expert's way: one uv environment with bytecode on, in which the package is swapped."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from uv import find_uv_bin

from driftbisect.search.bisection import search

BY_HAND = Path(__file__).with_name("by_hand.py").resolve()
TORCHRUN = ["torchrun", "--standalone", "--monitor-interval", "0.1", "--nproc_per_node"]


class Expert:
    def __init__(self, folder, probe):
        """Has the stack of that probe of a report."""
        self.env = {**os.environ, "VIRTUAL_ENV": str(folder)}
        self.env["PATH"] = os.pathsep.join([f"{folder}/bin", self.env["PATH"]])
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.uv("venv", "--python", probe["python"], folder)
        self.install(*(f"{name}=={version}" for name, version in probe["versions"].items()))
        self.install("wheel")

    def uv(self, *arguments):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], env=self.env, check=True)

    def install(self, *arguments):
        self.uv("pip", "install", "--no-deps", *arguments)

    def swap(self, version):
        self.install("--no-build-isolation", f"deepspeed=={version}")

    def torchrun(self, cases):
        """Each case's verdict, from one launch."""
        ranks = 2 if any(re.search(r"\branks2", case) for case in cases) else 1
        with tempfile.TemporaryDirectory() as folder:
            command = [*TORCHRUN, str(ranks), BY_HAND, folder, *cases]
            subprocess.run(command, env=self.env, capture_output=True, timeout=1200)
            return json.loads(Path(folder, "verdicts.json").read_bytes())

    def bisect(self, versions, cases):
        """Every probe runs every case, and nothing is confirmed."""

        def probe(version, _=None):
            self.swap(version)
            return {case: state(verdict) for case, verdict in self.torchrun(cases).items()}

        return {b.after for b in search(versions, probe(versions[0]), probe(versions[-1]), probe)}


def state(verdict):
    return None if verdict["outcome"] == "skip" else verdict["signature"] or "pass"
