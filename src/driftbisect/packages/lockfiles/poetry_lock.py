"""Reads poetry.lock. Poetry cannot be asked, since it need not be installed."""

import re
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import platform_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from driftbisect.packages.locations import PYPI, address
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, git_url

Table = dict[str, Any]
_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")
_CLAUSE = re.compile(r"([<>=!~^]*)\s*(\d[\w.*]*)")


def read(lock: Table, declared: DeclaredRequirements) -> None:
    # Before format 2.1, only this table says which packages belong to an extra.
    by_extra = {str(canonicalize_name(e)): names for e, names in lock.get("extras", {}).items()}
    groups = {group for package in lock["package"] for group in package.get("groups", [])}
    declared.require_extras(by_extra.keys() | groups)
    declared.pythons = _pythons(lock["metadata"].get("python-versions", "*"))
    packages = [(package, _markers(package, lock)) for package in lock["package"]]

    extras = set(declared.extras)
    if not extras and declared.project is None:
        tests = _EXTRA.findall(" ".join(marker for _, markers in packages for marker in markers))
        conflicting = {canonicalize_name(name) for operator, name in tests if operator == "!="}
        extras = by_extra.keys() - conflicting
        declared.note_default_extras(extras, by_extra.keys() - extras)
    unwanted = {name for extra in by_extra.keys() - extras for name in by_extra[extra]}
    unwanted -= {name for extra in by_extra.keys() & extras for name in by_extra[extra]}

    for package, markers in packages:
        if _is_for_another_python(package, lock, declared):
            continue
        goes_by_table = package.get("optional") and not any(map(_EXTRA.search, markers))
        if goes_by_table and package["name"] in unwanted:
            continue
        if not any(declared.applies(_for_a_set(m), extras=frozenset(extras)) for m in markers):
            continue
        if _has_markers(lock) or not _is_for_another_platform(package):
            _add(package, declared)
        elif all(map(_is_for_another_platform, _entries(package["name"], lock))):
            declared.notes.append(f"{package['name']} is for another platform, and is left out.")
            declared.unbuilt[canonicalize_name(package["name"])] = package["version"]


def _has_markers(lock: Table) -> bool:
    """Before format 2.1, the markers of the project's own requirements are not in the lock."""
    return bool(lock["metadata"].get("lock-version", "1") >= "2.1")


def _entries(name: str, lock: Table) -> list[Table]:
    return [package for package in lock["package"] if package["name"] == name]


def _is_for_another_platform(package: Table) -> bool:
    """Return whether all of its files are wheels that this machine cannot install."""
    files = [file["file"] for file in package.get("files", []) if "file" in file]
    if not files or not all(file.endswith(".whl") for file in files):
        return False
    platforms = {tag for file in files for tag in file[:-4].rpartition("-")[2].split(".")}
    return platforms.isdisjoint({"any", *platform_tags()})


def _is_for_another_python(package: Table, lock: Table, declared: DeclaredRequirements) -> bool:
    """Before format 2.1, a lock may have a release for each Python. The newest that fits counts."""
    if _has_markers(lock):
        return False
    twins = [
        other
        for other in _entries(package["name"], lock)
        if other.get("source") == package.get("source") and not _is_for_another_platform(other)
    ]
    if package not in twins or len(twins) == 1:
        return False
    python = declared.marker_facts["python_full_version"]
    fitting = [twin for twin in twins if python in _pythons(twin.get("python-versions", "*"))]
    return package is not max(fitting or twins, key=lambda twin: Version(twin["version"]))


def _for_a_set(marker: str) -> str:
    """Spell `extra != "cuda"` as the standard does. Poetry means that no chosen extra is cuda."""
    return _EXTRA.sub(lambda m: f'"{m[2]}" {"in" if m[1] == "==" else "not in"} extras', marker)


def _pythons(constraint: str) -> SpecifierSet:
    """Translate Poetry's ^3.10, ~3.10 and 3.10.*. A choice of ranges is taken to allow any."""
    if "|" in constraint:
        return SpecifierSet()
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):  # a space or a comma means "and"
        if operator == "~":
            clauses.append(f"=={'.'.join(version.split('.')[:2])}.*")
        else:
            clauses.append({"^": ">=", "": "==", "=": "=="}.get(operator, operator) + version)
    return SpecifierSet(",".join(clauses))


def _markers(package: Table, lock: Table) -> list[str]:
    """Return the markers of which one must hold for the package to be installed. '' holds."""
    own = package.get("markers")
    if isinstance(own, dict):  # one for each group that has any
        return [own.get(group, "") for group in package.get("groups", own)]
    if own or _has_markers(lock):
        return [own or ""]
    # Before format 2.1, the markers were on the packages that require this one.
    markers = []
    for user in lock["package"]:
        for name, needs in user.get("dependencies", {}).items():
            if canonicalize_name(name) == canonicalize_name(package["name"]):
                for need in needs if isinstance(needs, list) else [needs]:
                    marker = need.get("markers", "") if isinstance(need, dict) else ""
                    markers.append("" if "extra" in marker else marker)
    return markers or [""]


def _add(package: Table, declared: DeclaredRequirements) -> None:
    name, source = package["name"], package.get("source", {})
    kind, hashes = source.get("type"), [file.get("hash") for file in package.get("files", [])]
    if kind in ("directory", "file"):
        declared.add_local(source["url"], name)
    elif kind == "git":
        url = git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
        declared.add(Requirement(f"{name} @ {url}"))
    elif kind == "url":
        declared.add(Requirement(f"{name} @ {source['url']}"), hashes)
    else:
        declared.add(Requirement(f"{name}=={package['version']}"), hashes)
        declared.tie(name, address(source.get("url", PYPI), declared.folder))
