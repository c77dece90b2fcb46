"""pyproject.toml: what the project requires, and where uv or poetry would get it."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.packages.lockfiles.declared import DeclaredRequirements, Local
from driftbisect.packages.lockfiles.locks import Table, git
from driftbisect.util.errors import did_you_mean


def read(table: Table, listing: DeclaredRequirements) -> None:
    project, uv = table.get("project", {}), table.get("tool", {}).get("uv", {})
    listing.pythons = SpecifierSet(project.get("requires-python", ""))
    listing.constraints += map(Requirement, uv.get("constraint-dependencies", []))
    listing.links += map(listing.address, uv.get("find-links", []))
    listing.add_index(uv.get("index-url"), default=True)
    for url in uv.get("extra-index-url", []):
        listing.add_index(url)
    for index in [*uv.get("index", []), *table.get("tool", {}).get("poetry", {}).get("source", [])]:
        if index.get("format") == "flat":
            listing.links.append(listing.address(index["url"]))
        else:
            listing.add_index(index.get("url"), index.get("default", False))

    itself = Local(listing.folder.resolve(), listing.extras)
    listing.local += [itself] if is_package(table) or not _is_static(table) else []
    if not _is_static(table):
        listing.opaque.append(itself)
    else:
        sources = {canonicalize_name(name): s for name, s in uv.get("sources", {}).items()}
        for requirement in _requirements(table, listing):
            _add(listing, requirement, sources.get(canonicalize_name(requirement.name), []))


def is_package(table: Table) -> bool:
    """As uv sees it: a project with no build system is only a list of requirements."""
    tool = table.get("tool", {})
    said = tool.get("uv", {}).get("package", tool.get("poetry", {}).get("package-mode"))
    return bool("build-system" in table if said is None else said)


def _is_static(table: Table) -> bool:
    project = table.get("project", {})
    dynamic = {"dependencies", "optional-dependencies"} & set(project.get("dynamic", []))
    in_poetrys_table = "dependencies" not in project and "poetry" in table.get("tool", {})
    return bool(project) and not dynamic and not in_poetrys_table


def _requirements(table: Table, listing: DeclaredRequirements) -> Iterable[Requirement]:
    """A dependency group may be named like an extra."""
    project = table["project"]
    offered = table.get("dependency-groups", {}) | project.get("optional-dependencies", {})
    offered = {canonicalize_name(name): entries for name, entries in offered.items()}
    entries, extras = list(project.get("dependencies", [])), sorted(listing.extras)
    for extra in extras:
        if extra not in offered:
            hint = did_you_mean(extra, offered) or f" It has: {', '.join(offered) or 'none'}."
            raise ValueError(f"it has no extra called {extra}.{hint}")
        for entry in offered[extra]:
            others = _included(entry, project["name"])
            entries += [] if others else [entry]
            extras += [other for other in map(canonicalize_name, others) if other not in extras]
    return [r for r in map(Requirement, entries) if listing.applies(r.marker, extra="")]


def _included(entry: str | Table, project: str) -> Iterable[str]:
    if not isinstance(entry, str):
        return [entry["include-group"]]
    own = canonicalize_name(Requirement(entry).name) == canonicalize_name(project)
    return Requirement(entry).extras if own else []


def _add(
    listing: DeclaredRequirements, requirement: Requirement, sources: Table | list[Table]
) -> None:
    sources = sources if isinstance(sources, list) else [sources]
    source = next((s for s in sources if listing.applies(s.get("marker"))), {})
    if "path" in source:
        listing.add_local(source["path"])
    elif source.get("workspace"):
        raise ValueError(f"{requirement.name} is a workspace member. Give the uv.lock.")
    else:
        reference = source.get("rev") or source.get("tag") or source.get("branch") or "HEAD"
        commit = "git" in source and git(source["git"], reference, source.get("subdirectory"))
        requirement.url = commit or source.get("url") or requirement.url
        listing.add(requirement)
