"""Reads uv.lock. uv itself says which of its packages go with the chosen extras and groups."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli
import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.packages import uv
from driftbisect.packages.locations import address
from driftbisect.packages.lockfiles.declared import (
    PROJECT,
    DeclaredRequirements,
    git_url,
    parse_toml,
)

Table = dict[str, Any]


def read(text: str, project: Table, declared: DeclaredRequirements) -> None:
    """`project` is the pyproject.toml beside the lock file, or empty."""
    lock = parse_toml(text)
    declared.pythons = SpecifierSet(lock.get("requires-python", ""))
    extras, groups = _choose(lock, project, declared)
    choices = [f"--package={declared.project}" if declared.project else "--all-packages"]
    choices += [f"--extra={extra}" for extra in extras] + [f"--group={group}" for group in groups]
    declared.requires = _requires(lock)
    hashes = {
        (package["name"], package.get("version")): [
            file.get("hash") for file in [*package.get("wheels", []), package.get("sdist")] if file
        ]
        for package in lock["package"]
    }
    for package in _export(text, declared.folder.resolve(), tuple(choices)):
        if declared.applies(package.get("marker")):
            _add(package, hashes.get((package["name"], package.get("version")), []), declared)


def _requires(lock: Table) -> dict[str, frozenset[str]]:
    """Return what each package may require, with any extra and on any machine."""
    members = {member["name"] for member in _members(lock)}
    groups = lock.get("manifest", {}).get("dependency-groups", {})
    requires = {PROJECT: frozenset(members | {r["name"] for g in groups.values() for r in g})}
    for package in lock["package"]:
        lists = [package.get("dependencies", [])]
        for key in ("optional-dependencies", "dev-dependencies"):
            lists += package.get(key, {}).values()
        names = {required["name"] for each in lists for required in each}
        requires[package["name"]] = requires.get(package["name"], frozenset()) | names
    return requires


def _members(lock: Table) -> list[Table]:
    names = lock.get("manifest", {}).get("members", [])
    return [p for p in lock["package"] if p["name"] in names or "." in p["source"].values()]


@functools.cache
def _export(text: str, folder: Path, choices: tuple[str, ...]) -> list[Table]:
    """List the packages for every Python and machine, each with its marker."""
    lock = {"requires-python": ">=3"} | _portable(parse_toml(text), folder)
    # From revision 5 on, uv reads a lock file without its pyproject.toml.
    lock["revision"] = max(5, lock.get("revision", 0))
    return list(tomli.loads(uv.export(tomli_w.dumps(lock), choices)).get("packages", []))


def _choose(
    lock: Table, project: Table, declared: DeclaredRequirements
) -> tuple[list[str], list[str]]:
    """Return the extras and groups to install: those named and the default groups.

    With none named, all count that do not conflict, since the workload may use any.
    """
    members = [m for m in _members(lock) if m["name"] == declared.project] or _members(lock)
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

    if declared.extras or declared.project is not None:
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


def _add(package: Table, hashes: list[str | None], declared: DeclaredRequirements) -> None:
    name, vcs = package["name"], package.get("vcs")
    place = package.get("directory") or package.get("archive") or {}
    if vcs:
        url = git_url(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
        declared.add(Requirement(f"{name} @ {url}"))
    elif "path" in place:
        declared.add_local(str(declared.folder.resolve() / place["path"]), name)
    elif "url" in place:
        inner = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
        declared.add(Requirement(f"{name} @ {place['url']}{inner}"), hashes)
    else:
        declared.add(Requirement(f"{name}=={package['version']}"), hashes)
        declared.tie(name, address(package["index"], declared.folder))
