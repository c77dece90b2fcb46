"""Puts the wheels of stacks into a wheelhouse, and builds those that the index lacks."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from .errors import Unbuildable, UsageError
from .lab import Lab
from .remote import runs_on
from .stacks import Stack, is_url
from .wheelhouse import FORMAT, MANIFEST, Listed, Manifest, Wheelhouse


def open_or_create(lab: Lab, folder: Path) -> Wheelhouse:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MANIFEST).exists():
        return Wheelhouse(folder, Manifest(format=FORMAT, index=lab.supply.remote.identity))
    wheelhouse = Wheelhouse.open(folder)
    if wheelhouse.identity != lab.supply.remote.identity:
        raise UsageError(f"{folder} was filled from another index. Use a new folder.")
    return wheelhouse


def fetch(lab: Lab, wheelhouse: Wheelhouse, stack: Stack) -> None:
    """All but what the host lends."""
    present = wheelhouse.wheels()
    for name, version in stack.versions.items():
        if lab.supply.lends(name, version):
            continue
        if is_url(version):
            raise Unbuildable(f"{name} comes from git, and only releases can be prefetched.")
        list_releases(lab, wheelhouse, [name])
        if not any(runs_on(stack.python, w) for w in present.get((name, Version(version)), [])):
            with lab.progress.doing(f"fetching {name} {version}"):
                _fetch_one(lab, wheelhouse, stack, name)
    wheelhouse.save()


def list_releases(lab: Lab, wheelhouse: Wheelhouse, names: Iterable[str]) -> None:
    for name in names:
        wheelhouse.manifest.releases[name] = list(map(Listed.of, lab.supply.remote.releases(name)))


def _fetch_one(lab: Lab, wheelhouse: Wheelhouse, stack: Stack, name: str) -> None:
    # All that fit, since the runner's C library may be older than this machine's.
    remote, version = lab.supply.remote, stack.versions[name]
    files = remote.installable(name, version, stack.python, stack.recipe.as_of)
    if not files:
        raise Unbuildable(f"{stack.pin(name)} has no file for Python {stack.python}.")
    for file in files:
        # A wheel appears under its name only when it is whole, and dated.
        with tempfile.TemporaryDirectory(dir=wheelhouse.folder, prefix=".") as scratch:
            if file.package_type == "wheel":
                wheel = remote.download(file, Path(scratch))
            else:
                built = lab.builds.release(stack, name, lab.sites_beside(stack, name))
                wheel = Path(shutil.copy(built, scratch))
            if file.upload_time:
                wheelhouse.manifest.uploaded[wheel.name] = file.upload_time
            wheelhouse.save()
            wheel.replace(wheelhouse.folder / wheel.name)
