"""Runs a user's command in a small environment, without starting the whole tool."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments import venvs
from driftbisect.environments.environment import Environment, site_packages
from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import Recipe, Stack
from driftbisect.model.variant import Variant
from driftbisect.workloads.command.options import CommandOptions
from driftbisect.workloads.command.workload import Command
from support.index import wheel
from support.tool import PYTHON


class Job:
    """The stack has lib 1.0, which is under test, and datasets 2.0."""

    def __init__(self, root, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", root], check=True)
        self.site, versions = site_packages(root), {"lib": "1.0", "datasets": "2.0"}
        for name, version in versions.items():
            self.install(name, version, {f"{name}/__init__.py": "VALUE = 1"})
        stack = Stack(Recipe(tuple(versions), PYTHON, None), versions)
        manifests = {root: venvs.finish(root, "any toolchain")}
        self.environment = Environment(
            Variant(stack, frozenset(["lib"]), subjects=frozenset(["lib"])), root, None, manifests
        )

    def install(self, name, version, files):
        zipfile.ZipFile(io.BytesIO(wheel(name, version, files))).extractall(self.site)

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    def __call__(self, line, side_by_side=False, **options):
        job = CommandOptions(run=line, **options)
        command = Command(job, Hardware("cpu", "", ""), 60, [], side_by_side)
        (result,) = command.run(self.environment, [], TraceFolders(Path(), Path()))
        print(result.log)
        return result
