"""Reads poetry.lock. Poetry cannot be asked, since it need not be installed."""

import re
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.packages.locations import PYPI, address
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, git_url

Table = dict[str, Any]


def read(lock: Table, declared: DeclaredRequirements) -> None:
    offered = set(map(canonicalize_name, lock.get("extras", {})))
    groups = {group for package in lock["package"] for group in package.get("groups", [])}
    declared.require_extras(offered | groups)
    if not declared.extras:
        declared.note_default_extras(offered)
    extras = declared.extras or offered
    # Before format 2.1, only this table says which packages belong to an extra.
    by_extra = {canonicalize_name(extra): names for extra, names in lock.get("extras", {}).items()}
    unwanted = {name for extra in offered - extras for name in by_extra[extra]}
    unwanted -= {name for extra in offered & extras for name in by_extra[extra]}

    for package in lock["package"]:
        markers = _markers(package, lock)
        if package.get("optional") and package["name"] in unwanted:
            continue
        if any(declared.applies(m, extra=extra) for m in markers for extra in ["", *extras]):
            _add(package, declared)
    declared.pythons = _pythons(lock["metadata"].get("python-versions", "*"))


def _pythons(constraint: str) -> SpecifierSet:
    """Translate Poetry's ^3.10, ~3.10 and 3.10.*. A choice of ranges is taken to allow any."""
    if "|" in constraint or constraint == "*":
        return SpecifierSet()
    constraint = re.sub(r"^~(3\.\d+).*", r"==\1.*", constraint.replace("^", ">="))
    return SpecifierSet(re.sub(r"^(?=\d)", "==", constraint))


def _markers(package: Table, lock: Table) -> list[str | None]:
    """Return the markers of which one must hold for the package to be installed. None holds."""
    own = package.get("markers")
    if isinstance(own, dict):  # one for each group that has any
        return [own.get(group) for group in package.get("groups", own)]
    if own or lock["metadata"].get("lock-version", "1") >= "2.1":
        return [own]
    # Before format 2.1, the markers were on the packages that require this one.
    markers: list[str | None] = []
    for user in lock["package"]:
        for name, needs in user.get("dependencies", {}).items():
            if canonicalize_name(name) == canonicalize_name(package["name"]):
                for need in needs if isinstance(needs, list) else [needs]:
                    marker = need.get("markers") if isinstance(need, dict) else None
                    markers.append(None if marker and "extra" in marker else marker)
    return markers or [None]


def _add(package: Table, declared: DeclaredRequirements) -> None:
    name, source = package["name"], package.get("source", {})
    kind = source.get("type")
    if kind in ("directory", "file"):
        declared.add_local(source["url"], name)
    elif kind == "git":
        url = git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
        declared.add(Requirement(f"{name} @ {url}"))
    elif kind == "url":
        declared.add(Requirement(f"{name} @ {source['url']}"))
    else:
        declared.add(Requirement(f"{name}=={package['version']}"))
        declared.tie(name, address(source.get("url", PYPI), declared.folder))
