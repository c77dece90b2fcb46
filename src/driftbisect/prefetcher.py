"""Puts the wheels of stacks into a wheelhouse, and builds those that the index lacks."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage

from .errors import Unbuildable, UsageError
from .lab import Lab
from .stacks import Stack
from .supply import remote
from .wheelhouse import FORMAT, MANIFEST, Listed, Manifest, Wheelhouse
from .wheels import build


def open_or_create(folder: Path) -> Wheelhouse:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MANIFEST).exists():
        return Wheelhouse(folder, Manifest(format=FORMAT, index=remote().identity))
    wheelhouse = Wheelhouse.open(folder)
    if wheelhouse.identity != remote().identity:
        raise UsageError(f"{folder} was filled from another index. Use a new folder.")
    return wheelhouse


def fetch(lab: Lab, wheelhouse: Wheelhouse, stack: Stack) -> None:
    """All but what the host lends."""
    present = wheelhouse.wheels()
    for name, version in stack.versions.items():
        if lab.supply.lends(name, version):
            continue
        if "://" in version:
            raise Unbuildable(f"{name} comes from git, and only releases can be prefetched.")
        list_releases(wheelhouse, [name])
        if not any(_runs_on(stack.python, w) for w in present.get((name, Version(version)), [])):
            with lab.progress.doing(f"fetching {name} {version}"):
                _fetch_one(lab, wheelhouse, stack, name)
    wheelhouse.save()


def list_releases(wheelhouse: Wheelhouse, names: Iterable[str]) -> None:
    for name in names:
        wheelhouse.manifest.releases[name] = [
            Listed(
                version=str(r.version), uploaded=r.uploaded, yanked=r.yanked, compiled=r.compiled
            )
            for r in remote().releases(name)
        ]


def _fetch_one(lab: Lab, wheelhouse: Wheelhouse, stack: Stack, name: str) -> None:
    files, as_of = remote().files(name)[Version(stack.versions[name])], stack.recipe.as_of
    files = [f for f in files if not (as_of and f.upload_time and f.upload_time >= as_of)]
    # All that fit, since the runner's C library may be older than this machine's.
    wheels = [f for f in files if f.package_type == "wheel" and _runs_on(stack.python, f.filename)]
    sources = [file for file in files if file.package_type == "sdist"]
    if not wheels and not sources:
        raise Unbuildable(f"{stack.pin(name)} has no file for Python {stack.python}.")
    for file in wheels or sources[:1]:
        # A wheel appears under its name only when it is whole, and dated.
        with tempfile.TemporaryDirectory(dir=wheelhouse.folder, prefix=".") as scratch:
            wheel = _wheel_of(lab, stack, name, file, Path(scratch))
            if file.upload_time:
                wheelhouse.manifest.uploaded[wheel.name] = file.upload_time
            wheelhouse.save()
            wheel.replace(wheelhouse.folder / wheel.name)


def _wheel_of(lab: Lab, stack: Stack, name: str, file: DistributionPackage, folder: Path) -> Path:
    downloaded = remote().download(file, folder)
    return (
        build(lab, stack, name, downloaded, folder) if file.package_type == "sdist" else downloaded
    )


def _runs_on(python: str, wheel: str) -> bool:
    version = Version(python).release
    short = "cp" + python.replace(".", "")
    supported = {*tags.cpython_tags(version, [short]), *tags.compatible_tags(version, short)}
    return not supported.isdisjoint(parse_wheel_filename(wheel)[3])
