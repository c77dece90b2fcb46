"""Reads pyproject.toml: what the project requires, and where uv or poetry would get it."""

import glob
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli
from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.model.stack import name_of
from driftbisect.packages import settings
from driftbisect.packages.locations import PYPI, IndexEntry, Locations, address, from_uv_table
from driftbisect.packages.lockfiles.declared import (
    DeclaredRequirements,
    git_url,
    plain,
    read_text,
    require_extras,
)

Table = dict[str, Any]
_APPLIED = ("constraint-dependencies", "override-dependencies")


def read(table: Table, declared: DeclaredRequirements) -> None:
    # The members of a uv workspace follow the settings of its root.
    root = _workspace_root(declared.folder)
    root_table = table_in(root) if root else table
    uv = _uv(root_table)
    declared.pythons = SpecifierSet(table.get("project", {}).get("requires-python", ""))
    declared.add_locations(locations(table, declared.folder))
    if root:
        declared.add_locations(locations(root_table, root))
    declared.constraints += _applying(uv.get("constraint-dependencies", []), declared)
    declared.overrides += _applying(uv.get("override-dependencies", []), declared)
    overridden = {name_of(line) for line in uv.get("override-dependencies", [])}
    removed = overridden - {override.name for override in declared.overrides}
    if removed:
        declared.notes.append(
            f"uv leaves out {', '.join(sorted(removed))} by an override whose marker is false. "
            "Here, what a package requires is installed."
        )
    declared.settings = settings.unused_keys(uv)
    if unused := [key for key in declared.settings if key not in _APPLIED]:
        declared.notes.append(f"these uv settings are not applied: {', '.join(unused)}.")

    # A build tells nothing of dependency groups, so those are always read from the file.
    groups = declared.extras.intersection(
        map(canonicalize_name, table.get("dependency-groups", {}))
    )
    own_extras = declared.extras if _is_static(table) else declared.extras - groups
    itself = declared.local_at(str(declared.folder.resolve()), own_extras, name_in(table))
    if is_package(table) or not _is_static(table):
        declared.local.append(itself)
    if _is_static(table):
        requirements, extras = _requirements(table, declared.extras, declared)
    else:
        declared.dynamic.append(itself)
        requirements, extras = _requirements(table | {"project": {"name": ""}}, groups, declared)
    sources = _sources(root_table, root or declared.folder) | _sources(table, declared.folder)
    for requirement in requirements:
        choices = sources.get(canonicalize_name(requirement.name), [])
        _add(requirement, _source(requirement, choices, extras, declared), declared)
    _tie_poetrys_packages(table, declared)


def table_in(folder: Path) -> Table:
    """Return the folder's pyproject.toml, or an empty table if it has none."""
    file = folder / "pyproject.toml"
    return tomli.loads(read_text(file)) if file.is_file() else {}


def name_in(table: Table) -> str | None:
    name = table.get("project", {}).get("name") or table.get("tool", {}).get("poetry", {}).get(
        "name"
    )
    return name and canonicalize_name(name)


def lock_of(project: Path) -> Path | None:
    """Return the lock file that uv or Poetry would install the project from, if there is one."""
    files = [(_workspace_root(project) or project) / "uv.lock", project / "poetry.lock"]
    return next(filter(Path.is_file, files), None)


def locations(table: Table, folder: Path) -> Locations:
    """Return the project's indexes. A uv.toml beside it takes the place of its [tool.uv]."""
    tool = table.get("tool", {})
    own = from_uv_table(_uv(table), folder)
    if (folder / "uv.toml").is_file() and (found := settings.uv_table_in(folder)):
        named = [entry for entry in own.entries if entry.explicit]
        own = from_uv_table(found[1], folder).over(Locations(tuple(named)))
    poetrys = [
        IndexEntry(
            address(source.get("url", PYPI), folder),
            source["name"],
            explicit=source.get("priority") == "explicit",
            fallback=source.get("priority") == "supplemental",
            ignored_codes=(403,),
        )
        for source in tool.get("poetry", {}).get("source", [])
    ]
    return own.over(Locations(tuple(poetrys)))


def is_package(table: Table) -> bool:
    """Return whether the project is installed. One with no build system only lists packages."""
    tool = table.get("tool", {})
    said = _uv(table).get("package", tool.get("poetry", {}).get("package-mode"))
    return bool("build-system" in table if said is None else said)


def _is_static(table: Table) -> bool:
    """Return whether the file itself lists the project's requirements."""
    project = table.get("project", {})
    dynamic = {"dependencies", "optional-dependencies"} & set(project.get("dynamic", []))
    in_poetrys_table = "dependencies" not in project and "poetry" in table.get("tool", {})
    return bool(project) and not dynamic and not in_poetrys_table


def _applying(lines: list[str], declared: DeclaredRequirements) -> list[Requirement]:
    return [plain(r) for r in map(Requirement, lines) if declared.applies(r.marker, extra="")]


def _requirements(
    table: Table, asked: frozenset[str], declared: DeclaredRequirements
) -> tuple[list[Requirement], list[str]]:
    """Return the requirements, and the extras and groups that they come from.

    A dependency group may be named like an extra, and an extra may ask for the project's others.
    """
    project, groups = table["project"], table.get("dependency-groups", {})
    optional = {
        canonicalize_name(n): r for n, r in project.get("optional-dependencies", {}).items()
    }
    require_extras(asked, [*optional, *map(canonicalize_name, groups)])
    requirements = _applying(project.get("dependencies", []), declared)
    extras = sorted(asked)
    for extra in extras:
        try:
            name = canonicalize_name(extra)
            lines = optional[name] if name in optional else resolve_dependency_groups(groups, name)
        except ExceptionGroup as errors:
            raise ValueError(f"{errors.exceptions[0]}.") from None
        for requirement in _applying(list(lines), declared):
            if requirement.name == canonicalize_name(project["name"]):
                extras += sorted(set(map(canonicalize_name, requirement.extras)) - set(extras))
            else:
                requirements.append(requirement)
    return requirements, extras


def _sources(table: Table, folder: Path) -> dict[str, list[Table]]:
    """Return each package's entries in [tool.uv.sources], with absolute paths."""
    sources: dict[str, list[Table]] = {}
    for name, entries in _uv(table).get("sources", {}).items():
        for source in entries if isinstance(entries, list) else [entries]:
            path = {"path": str(folder.resolve() / source["path"])} if "path" in source else {}
            sources.setdefault(canonicalize_name(name), []).append(source | path)
    return sources


def _source(
    requirement: Requirement,
    choices: list[Table],
    extras: list[str],
    declared: DeclaredRequirements,
) -> Table:
    """Return the entry of [tool.uv.sources] that holds here, with these extras and groups."""
    fitting = []
    for source in choices:
        only_for = source.get("extra") or source.get("group")
        chosen = not only_for or canonicalize_name(only_for) in extras
        if chosen and any(declared.applies(source.get("marker"), extra=e) for e in ["", *extras]):
            fitting.append(source)
    if len({source.get("index") for source in fitting}) > 1:
        raise ValueError(f"{' and '.join(extras)} take {requirement.name} from different places.")
    return fitting[0] if fitting else {}


def _add(requirement: Requirement, source: Table, declared: DeclaredRequirements) -> None:
    if source.get("workspace"):
        source = {"path": str(_workspace_member(requirement.name, declared.folder))}
    if "path" in source:
        extras = frozenset(map(canonicalize_name, requirement.extras))
        local = declared.local_at(source["path"], extras, requirement.name)
        if source.get("package", _uv(table_in(local.path)).get("package", True)):
            declared.add_local(source["path"], requirement.name, extras)
        else:
            declared.local.append(replace(local, virtual=True))
        return
    if "git" in source:
        reference = source.get("rev") or source.get("tag") or source.get("branch") or "HEAD"
        requirement.url = git_url(source["git"], reference, source.get("subdirectory"))
    elif "url" in source:
        requirement.url = source["url"]
    elif "index" in source:
        _tie(requirement.name, source["index"], declared)
    if requirement.url:
        requirement.specifier = SpecifierSet()
    declared.add(requirement)


def _workspace_root(project: Path) -> Path | None:
    """Return the folder of the uv workspace that the project belongs to, if it belongs to one."""
    project = project.resolve()
    return next((root for root in [project, *project.parents] if project in _members(root)), None)


def _members(root: Path) -> list[Path]:
    """List the folders of the workspace that has this root, or none if there is no workspace."""
    try:
        workspace = _uv(table_in(root))["workspace"]
    except (KeyError, tomli.TOMLDecodeError):
        return []
    members, excluded = (_matching(root, workspace.get(key, [])) for key in ("members", "exclude"))
    return [root, *sorted(members - excluded)]


def _matching(root: Path, patterns: list[str]) -> set[Path]:
    # Path.glob refuses the pattern ".", which uv allows.
    names = [name for pattern in patterns for name in glob.glob(pattern, root_dir=root)]  # noqa: PTH207
    return {(root / name).resolve() for name in names}


def _workspace_member(name: str, project: Path) -> Path:
    root = _workspace_root(project)
    for folder in _members(root) if root else []:
        if canonicalize_name(table_in(folder).get("project", {}).get("name", "")) == name:
            return folder
    raise ValueError(f"{name} is to come from the workspace, which has no such member.")


def _uv(table: Table) -> Table:
    return dict(table.get("tool", {}).get("uv", {}))


def _tie_poetrys_packages(table: Table, declared: DeclaredRequirements) -> None:
    for name, need in table.get("tool", {}).get("poetry", {}).get("dependencies", {}).items():
        for one in need if isinstance(need, list) else [need]:
            if isinstance(one, dict) and "source" in one and declared.applies(one.get("markers")):
                _tie(name, one["source"], declared)


def _tie(package: str, index: str, declared: DeclaredRequirements) -> None:
    urls = {"pypi": PYPI} | {(e.name or "").lower(): e.url for e in declared.locations.entries}
    if index.lower() not in urls:
        raise ValueError(f"{package} is to come from the index {index}, which it does not define.")
    declared.add_locations(Locations(ties=((canonicalize_name(package), urls[index.lower()]),)))
