"""Reads pylock.toml, the standard lock file."""

from typing import Any

from packaging import pylock
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.packages.locations import address
from driftbisect.packages.lockfiles.declared import (
    DeclaredRequirements,
    LockedFile,
    git_url,
)
from driftbisect.packages.remote_index import python_tags

Source = (
    pylock.PackageVcs
    | pylock.PackageDirectory
    | pylock.PackageArchive
    | pylock.PackageWheel
    | pylock.PackageSdist
)


def read(table: dict[str, Any], declared: DeclaredRequirements) -> None:
    try:
        lock = pylock.Pylock.from_dict(table)
    except pylock.PylockValidationError as error:
        raise ValueError(f"it is not a valid pylock.toml: {error}.") from None
    declared.pythons = lock.requires_python or SpecifierSet()
    extras, groups = set(lock.extras or []), set(lock.dependency_groups or [])
    defaults = set(lock.default_groups or [])
    declared.require_extras(extras | groups | defaults)

    # The places must be known also for a Python that the file does not suit.
    for package in lock.packages:
        if package.index:
            declared.tie(package.name, address(package.index, declared.folder))
    # With none named, all count unless they conflict, since the workload may use any.
    choices = [declared.extras] if declared.extras else [extras | groups, frozenset()]
    for chosen in choices:
        environment: Any = default_environment() | declared.marker_facts
        selection = lock.select(
            environment=environment,
            tags=list(python_tags(declared.python)),
            extras=extras & chosen,
            dependency_groups=defaults | (groups & chosen),
        )
        try:
            selected = list(selection)
        except pylock.PylockSelectError as error:
            declared.unsuitable = str(error)
            continue
        declared.unsuitable = None
        if not declared.extras:
            declared.note_default_extras(chosen - defaults, (extras | groups) - chosen - defaults)
        for package, source in selected:
            _add(package, source, declared)
        return


def _add(package: pylock.Package, source: Source, declared: DeclaredRequirements) -> None:
    if isinstance(source, pylock.PackageDirectory):
        declared.add_local(str(declared.folder.resolve() / source.path), package.name)
        return
    url = address(source.path or source.url or "", declared.folder)
    files = [*(package.wheels or []), *filter(None, [package.sdist, package.archive])]
    hashes = [f"sha256:{file.hashes.get('sha256', '')}" for file in files]
    if isinstance(source, pylock.PackageVcs):
        url = git_url(url, source.commit_id, source.subdirectory)
    elif isinstance(source, pylock.PackageArchive):
        url += f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    elif package.version:
        declared.add(Requirement(f"{package.name}=={package.version}"), hashes)
        if package.index:
            declared.tie(package.name, address(package.index, declared.folder))
        else:
            declared.files[package.name] = LockedFile(url, source.hashes.get("sha256"))
        return
    declared.add(Requirement(f"{package.name} @ {url}"), hashes)
