"""An environment that exists. Its files are read, and its Python is never started."""

import json
import re
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from driftbisect.packages.lockfiles.declared import DeclaredRequirements
from driftbisect.packages.lockfiles.locks import git

_TOOLS = {"pip", "uv", "conda"}


def site_of(path: Path) -> Path | None:
    """Given the environment's folder, or its python."""
    root = path.parents[1] if path.parent.name == "bin" and path.name.startswith("python") else path
    return max(root.glob("lib/python3.*/site-packages"), key=lambda s: len(str(s)), default=None)


def read(site: Path, listing: DeclaredRequirements) -> None:
    python = re.findall(r"3\.\d+", site.parent.name)[0]
    listing.pythons = SpecifierSet(f"=={python}.*")
    listing.complete = listing.installed = True
    for package in metadata.distributions(path=[str(site)]):
        if package.metadata and package.name and package.name not in _TOOLS:
            _add(listing, package)


def _add(listing: DeclaredRequirements, package: metadata.Distribution) -> None:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if commit:
        url = git(url, commit, origin.get("subdirectory"))
    elif url.startswith("file:"):
        listing.add_local(url)
        if listing.local[-1].path.exists():
            return
        # conda records where it built the package.
        listing.local.pop()
        url = ""
    listing.add(
        Requirement(f"{package.name} @ {url}" if url else f"{package.name}=={package.version}")
    )
