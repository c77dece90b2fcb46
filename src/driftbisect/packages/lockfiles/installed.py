"""Reads an environment that exists. Its files are read, and its Python is never started."""

import json
import re
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.direct_url import DirectUrl, DirectUrlValidationError
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from driftbisect.packages.locations import local_path
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, git_url, read_text
from driftbisect.util.text import some

_TOOLS = {"pip", "uv", "conda"}


def site_of(path: Path) -> Path | None:
    """Return the site-packages of an environment, given its folder or its python."""
    root = path.parents[1] if path.parent.name == "bin" and path.name.startswith("python") else path
    # conda also has lib/python3.1, as a link to lib/python3.10 and later.
    return max(root.glob("lib/python3.*/site-packages"), key=lambda s: len(str(s)), default=None)


def read(site: Path, declared: DeclaredRequirements) -> None:
    python = re.findall(r"3\.\d+", site.parent.name)[0]
    declared.pythons = SpecifierSet(f"=={python}.*")
    declared.complete = declared.installed = True
    own = _packages([site])
    base = _base_prefix(site.parents[2])
    system = _packages(_system_sites(base, python)) if base else {}
    for name, package in (system | own).items():
        _add(name, package, declared)
    if taken := sorted(system.keys() - own.keys()):
        declared.notes.append(f"it also sees the packages of {base}, so these count: {some(taken)}")
    # Debian's own packages are seldom on an index, or do not build from it.
    debians = _packages([base / "lib/python3/dist-packages"]) if base else {}
    declared.mentioned = frozenset(own | system | debians)
    if left_out := sorted(debians.keys() - system.keys() - own.keys()):
        declared.notes.append(f"the operating system's packages are left out: {some(left_out)}")


def _base_prefix(root: Path) -> Path | None:
    """Return the folder of the Python whose packages a virtual environment sees too, if any."""
    file = root / "pyvenv.cfg"
    lines = read_text(file).splitlines() if file.is_file() else []
    config = {key.strip(): value.strip() for key, _, value in (s.partition("=") for s in lines)}
    if config.get("include-system-site-packages", "").lower() != "true":
        return None
    return Path(config["home"]).parent


def _system_sites(base: Path, python: str) -> list[Path]:
    """Return the user's and the system's package folders, in the order of sys.path."""
    user = Path(sysconfig.get_config_var("userbase"))
    lib = f"lib/python{python}"
    return [
        user / lib / "site-packages",
        base / "local" / lib / "dist-packages",
        base / f"lib64/python{python}/site-packages",
        base / lib / "site-packages",
    ]


def _packages(sites: list[Path]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions(path=list(map(str, sites))):
        if package.metadata and package.name and package.name not in _TOOLS:
            found.setdefault(canonicalize_name(package.name), package)
    return found


def _add(name: str, package: metadata.Distribution, declared: DeclaredRequirements) -> None:
    url = _direct_url(package)
    path = local_path(url) if url else None
    # conda records the folder in which it built the package.
    if path and not path.exists():
        url = None
    try:
        declared.add(Requirement(f"{name} @ {url}" if url else f"{name}=={package.version}"))
    except InvalidRequirement:
        declared.notes.append(f"{name} has the invalid version {package.version}, and is left out.")


def _direct_url(package: metadata.Distribution) -> str | None:
    """Return the address that the package was installed from, unless it came from an index."""
    try:
        source = DirectUrl.from_dict(json.loads(package.read_text("direct_url.json") or "{}"))
    except DirectUrlValidationError:
        return None
    if source.vcs_info:
        return git_url(source.url, source.vcs_info.commit_id, source.subdirectory)
    return source.url
