"""uv.lock, poetry.lock and pylock.toml. With no extras named, all count: a run may use any."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.packages.lockfiles.declared import DeclaredRequirements

Table = dict[str, Any]


def read(lock: Table, listing: DeclaredRequirements) -> None:
    listing.pythons, listing.complete = SpecifierSet(lock.get("requires-python", "")), True
    if "packages" in lock:
        _pylock(lock, listing)
    elif "metadata" in lock:
        _poetry(lock, listing)
    else:
        _uv(lock, listing)


def _add(listing: DeclaredRequirements, package: Table, url: str | None, path: str | None) -> None:
    name = package["name"]
    if path:
        listing.add_local(path)
    else:
        listing.add(Requirement(f"{name} @ {url}" if url else f"{name}=={package['version']}"))


def git(url: str, commit: str, subdirectory: str | None) -> str:
    return f"git+{url}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _pylock(lock: Table, listing: DeclaredRequirements) -> None:
    groups = frozenset([*lock.get("dependency-groups", []), *lock.get("default-groups", [])])
    chosen = {
        "extras": listing.extras or frozenset(lock.get("extras", [])),
        "dependency_groups": groups,
    }
    for package in lock["packages"]:
        if listing.applies(package.get("marker"), **chosen):
            vcs, archive = package.get("vcs", {}), package.get("archive", {})
            url = archive.get("url")
            if "url" in vcs:
                url = git(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
            listing.add_index(package.get("index"))
            place = package.get("directory") or vcs or archive
            _add(listing, package, url, None if url else place.get("path"))


def _poetry(lock: Table, listing: DeclaredRequirements) -> None:
    for package in lock["package"]:
        markers = package.get("markers") or list(_poetry_edges(lock, package["name"])) or [None]
        markers = [markers] if isinstance(markers, str) else markers
        markers = list(markers.values()) if isinstance(markers, dict) else markers
        extras = ["", *(listing.extras or lock.get("extras", {}))]
        if any(listing.applies(marker, extra=extra) for marker in markers for extra in extras):
            source = package.get("source", {})
            url = source["url"] if source.get("type") == "url" else None
            if source.get("type") == "git":
                url = git(source["url"], source["resolved_reference"], source.get("subdirectory"))
            listing.add_index(source["url"] if source.get("type") == "legacy" else None)
            local = source.get("type") in ("directory", "file")
            _add(listing, package, url, source["url"] if local else None)


def _poetry_edges(lock: Table, name: str) -> Iterator[str | None]:
    """Before its format 2.1, poetry put the markers on the packages that require this one."""
    for user in lock["package"] if lock["metadata"].get("lock-version", "1") < "2.1" else []:
        for required, terms in user.get("dependencies", {}).items():
            if canonicalize_name(required) == canonicalize_name(name):
                for one in terms if isinstance(terms, list) else [terms]:
                    marker = one.get("markers") if isinstance(one, dict) else None
                    yield None if marker and "extra" in marker else marker


def _uv(lock: Table, listing: DeclaredRequirements) -> None:
    """It holds packages for every platform. Those for this one are found by a walk."""
    packages = lock["package"]
    members = [
        package for package in packages if {"editable", "virtual"} & package["source"].keys()
    ]
    visits = [(member, _uv_edges(member, sorted(listing.extras) or None)) for member in members]
    for _, edges in visits:
        for edge in edges:
            if listing.applies(edge.get("marker")):
                identity = {k: edge[k] for k in ("name", "version", "source") if k in edge}
                target = [p for p in packages if identity.items() <= p.items()][:1]
                if not target:
                    raise ValueError(f"{edge['name']} is required, but not locked.")
                visit = target[0], _uv_edges(target[0], edge.get("extra", []))
                visits += [visit] if visit not in visits else []
    for package, _ in visits:
        source = package["source"]
        listing.add_index(source.get("registry"))
        path = source.get("editable") or source.get("directory") or source.get("path")
        if "virtual" not in source:
            _add(listing, package, source.get("url") or _uv_git(source), path)


def _uv_edges(package: Table, extras: list[str] | None) -> list[Table]:
    optional, groups = package.get("optional-dependencies", {}), package.get("dev-dependencies", {})
    if extras is None:
        more = [*optional.values(), *groups.values()]
    else:
        more = [optional.get(extra, []) for extra in extras]
    return [edge for edges in [package.get("dependencies", []), *more] for edge in edges]


def _uv_git(source: Table) -> str | None:
    if "git" not in source:
        return None
    parts = urlsplit(source["git"])
    url = parts._replace(query="", fragment="").geturl()
    return git(url, parts.fragment, dict(parse_qsl(parts.query)).get("subdirectory"))
