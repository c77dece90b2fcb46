"""Puts the wheels of stacks into a wheelhouse, and builds those that the index lacks."""

import os
import shutil
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.environments.venvs import Environments
from driftbisect.model.release import ReleaseRecord
from driftbisect.model.stack import Stack, is_url, name_of
from driftbisect.packages.remote_index import runs_on
from driftbisect.packages.sources import PackageSources
from driftbisect.packages.wheelhouse import Wheelhouse
from driftbisect.util import progress
from driftbisect.util.errors import Unbuildable


class Prefetcher:
    def __init__(self, folder: Path, sources: PackageSources, environments: Environments) -> None:
        self._sources = sources
        self._environments = environments
        self._wheelhouse = Wheelhouse.to_fill(folder, sources.remote.locations)

    def fetch(self, stack: Stack) -> None:
        """Download the stack's wheels, except those from --host-torch."""
        for requirement in stack.recipe.wanted:
            if not Requirement(requirement).url:
                self._list_releases(name_of(requirement))
        present = self._wheelhouse.wheels()
        for name, version in stack.versions.items():
            if self._sources.is_from_host(name, version):
                continue
            if is_url(version):
                raise Unbuildable(
                    f"{name} comes from an address, and only releases can be prefetched."
                )
            self._list_releases(name)
            wheels = present.get((name, Version(version)), [])
            if not any(runs_on(stack.python, wheel) for wheel in wheels):
                with progress.doing(f"fetching {name} {version}"):
                    self._fetch_package(stack, name)
        self._wheelhouse.save()

    def _list_releases(self, name: str) -> None:
        """Record all the package's releases, so that a search offline knows which it lacks."""
        releases = self._sources.remote.releases(name)
        self._wheelhouse.manifest.releases[name] = list(map(ReleaseRecord.of, releases))

    def _fetch_package(self, stack: Stack, name: str) -> None:
        """Fetch every wheel that fits, since the runner's C library may be older than ours."""
        remote, wheelhouse = self._sources.remote, self._wheelhouse
        files = remote.installable(name, stack.versions[name], stack.python, stack.recipe.as_of)
        if not files:
            raise Unbuildable(f"{stack.pin(name)} has no file for Python {stack.python}.")
        for file in files:
            # A wheel appears in the folder only once it is whole and its date is recorded.
            with tempfile.TemporaryDirectory(dir=wheelhouse.folder, prefix=".") as scratch:
                if file.package_type == "wheel":
                    wheel = remote.download(file, Path(scratch))
                else:
                    sites = self._environments.sites_without(stack, name)
                    built = self._environments.wheels.release(stack, name, sites)
                    wheel = Path(shutil.copy(built, scratch))
                if file.upload_time:
                    wheelhouse.manifest.uploaded[wheel.name] = file.upload_time
                wheelhouse.save()
                if not os.path.lexists(wheelhouse.folder / wheel.name):
                    wheel.replace(wheelhouse.folder / wheel.name)
