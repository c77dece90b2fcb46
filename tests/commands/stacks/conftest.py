"""Builds stacks in this process, with real uv and the tiny index. No workload is run."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from driftbisect.cache.store import Store
from driftbisect.environments.projects import Project as LocalProject
from driftbisect.environments.venvs import Environments
from driftbisect.environments.wheels import Wheels
from driftbisect.machine.hardware import Hardware
from driftbisect.model.report import Report
from driftbisect.model.variant import Variant
from driftbisect.packages import checkouts, lockfiles
from driftbisect.packages.sources import PackageSources
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.left_out import LeftOut
from driftbisect.stacks.local_packages import installed_with_every_stack
from driftbisect.stacks.options import StackOptions
from driftbisect.stacks.resolver import Resolver
from support.index import Index
from support.tool import PYTHON


class Project:
    """The user's folder. `tool` has given it empty caches and the tiny index."""

    def __init__(self, tool):
        self.folder, self.write = tool.folder, tool.write
        self.python, self.without = PYTHON, ()
        self.hardware = Hardware("cpu", "", "")
        self.report = Report(command="test", exit_code=0)

    @property
    def notes(self):
        return "\n".join(note.text for note in self.report.notes)

    def builder(self, file=None, *added, ends=()):
        options = StackOptions(file and Path(file), added, without=self.without, python=self.python)
        declared = [lockfiles.read(Path(name), self.python) for name in filter(None, [file, *ends])]
        sources = PackageSources(self.python, None, None, (), declared, False, self.without)
        local = installed_with_every_stack(declared, LeftOut()) if file else []
        projects = [LocalProject.at(path, []) for path in local]
        self.environments = Environments(sources, Wheels(sources, self.hardware), projects)
        store = Store(self.folder.with_name("results.sqlite"))
        resolver = Resolver(sources, self.hardware, self.environments, store)
        recorder = ReportRecorder(self.report, self.folder / "out")
        return StackBuilder(options, sources, resolver, self.environments, recorder)

    def stack(self, file, *pins):
        return self.builder(file).for_pins(pins, [])

    def ends(self, old, new, needs=(), **options):
        for name, text in [("old.txt", old), ("new.txt", new)]:
            self.write(name, text)
        ends = Path("old.txt"), Path("new.txt")
        return self.builder(ends=ends).pair_from(ends, needs, **options)

    def since(self, revision, name):
        """Return the stacks of the file at the revision and in the work tree."""
        files = checkouts.file_at(revision, name), Path(name)
        return self.builder(ends=files).pair_from(files, [])

    def install(self, stack):
        return self.contents(self.environments.get(Variant(stack)).sites)

    def installed_from(self, file):
        return self.install(self.stack(file))

    def contents(self, sites):
        """Return each package's version and code, which says what index it came from."""
        return {
            canonicalize_name(package.name): f"{package.version} {code.read_text()}".strip()
            for package in metadata.distributions(path=list(map(str, sites)))
            if (code := package.locate_file(f"{package.name}/__init__.py")).exists()
            and package.name != "setuptools"
        }

    def uv(self, *arguments):
        """Run uv as the user would, with the project's .venv activated."""
        env = os.environ | {"VIRTUAL_ENV": str(self.folder / ".venv")}
        subprocess.run([find_uv_bin(), *arguments], env=env, check=True)


@pytest.fixture(scope="session")
def uv_cache(tmp_path_factory):
    """Holds only what uv has learnt of this Python, which it would start in every test."""
    folder = tmp_path_factory.mktemp("uv")
    find = ["python", "find", "--no-config", "--cache-dir", folder, Path(sys.executable).resolve()]
    subprocess.run([find_uv_bin(), *find], check=True, capture_output=True)
    return folder


@pytest.fixture
def project(tool, monkeypatch, tmp_path, uv_cache):
    shutil.copytree(uv_cache, tool.env["UV_CACHE_DIR"])
    for name in os.environ.keys() - tool.env.keys():
        monkeypatch.delenv(name)
    for name, value in tool.env.items():
        if name.startswith("PIP_"):
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("UV_CREDENTIALS_DIR", str(tmp_path / "credentials"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.chdir(tool.folder)
    return Project(tool)


@pytest.fixture
def extra():
    """A second index."""
    with Index() as index:
        yield index
