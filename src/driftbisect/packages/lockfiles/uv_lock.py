"""Reads uv.lock. uv itself says which of its packages go with the chosen extras and groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.packages import uv
from driftbisect.packages.locations import address
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, git_url

Table = dict[str, Any]


def read(lock: Table, project: Table, declared: DeclaredRequirements) -> None:
    """`project` is the pyproject.toml beside the lock file, or empty."""
    declared.pythons = SpecifierSet(lock.get("requires-python", ""))
    extras, groups = _choose(lock, project, declared)
    copy = {"requires-python": ">=3"} | _portable(lock, declared.folder)
    for package in tomli.loads(uv.export(copy, extras, groups)).get("packages", []):
        if declared.applies(package.get("marker")):
            _add(package, declared)


def _choose(
    lock: Table, project: Table, declared: DeclaredRequirements
) -> tuple[list[str], list[str]]:
    """Return the extras and groups to install: those named and the default groups.

    With none named, all count that do not conflict, since the workload may use any.
    """
    names = lock.get("manifest", {}).get("members", [])
    members = [p for p in lock["package"] if p["name"] in names or "." in p["source"].values()]
    extras, groups = set(), set(lock.get("manifest", {}).get("dependency-groups", {}))
    defaults = project.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    for member in members:
        metadata = member.get("metadata", {})
        extras |= {*member.get("optional-dependencies", {}), *metadata.get("provides-extras", [])}
        groups |= {*member.get("dev-dependencies", {}), *metadata.get("requires-dev", {})}
        defaults = member.get("default-groups", defaults)
    declared.require_extras(extras | groups)
    defaults = groups if defaults == "all" else groups.intersection(defaults)

    conflicts = [
        {item.get("extra") or item.get("group") for item in conflict}
        for conflict in lock.get("conflicts", [])
    ]

    def rivals(of: Iterable[str]) -> set[str]:
        return {other for name in of for c in conflicts if name in c for other in c - {name}}

    if declared.extras:
        chosen = set(declared.extras) | (defaults - rivals(declared.extras))
    else:
        chosen = (extras | groups) - rivals(extras | groups) | (defaults - rivals(defaults))
        declared.note_default_extras(chosen - defaults, (extras | groups) - chosen)
    return sorted(extras & chosen), sorted(groups & chosen)


def _portable(value: Any, folder: Path) -> Any:
    """Return a copy of the lock that uv can export in another folder, without any download."""
    if isinstance(value, list):
        return [_portable(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _portable(item, folder) for key, item in value.items()}
    if isinstance(copy.get("registry"), str):
        copy["registry"] = address(copy["registry"], folder)
    if "registry" in copy.get("source", {}):
        # uv would fetch these files to compute any hash that is missing.
        return {key: item for key, item in copy.items() if key not in ("wheels", "sdist")}
    return copy


def _add(package: Table, declared: DeclaredRequirements) -> None:
    name, vcs = package["name"], package.get("vcs")
    place = package.get("directory") or package.get("archive") or {}
    if vcs:
        url = git_url(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
        declared.add(Requirement(f"{name} @ {url}"))
    elif "path" in place:
        declared.add_local(str(declared.folder.resolve() / place["path"]), name)
    elif "url" in place:
        inner = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
        declared.add(Requirement(f"{name} @ {place['url']}{inner}"))
    else:
        declared.add(Requirement(f"{name}=={package['version']}"))
        declared.tie(name, address(package["index"], declared.folder))
