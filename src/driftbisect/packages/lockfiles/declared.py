"""What a requirements or lock file asks for, whatever its format."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from driftbisect.model.stack import exact


@dataclass(frozen=True)
class Local:
    """A project, a wheel or a source archive on the machine that wrote the listing."""

    path: Path
    extras: frozenset[str] = frozenset()


@dataclass
class DeclaredRequirements:
    python: str
    # The folder that its paths start from, and the extras that were asked for.
    folder: Path = Path()
    extras: frozenset[str] = frozenset()
    requirements: dict[str, Requirement] = field(default_factory=dict)
    constraints: list[Requirement] = field(default_factory=list)
    local: list[Local] = field(default_factory=list)
    pythons: SpecifierSet = field(default_factory=SpecifierSet)
    # Indexes to try first, one to take the place of the usual ones, and flat lists of files.
    indexes: list[str] = field(default_factory=list)
    default_index: str | None = None
    links: list[str] = field(default_factory=list)
    # Whether it has everything that its local projects require, and those that only a build tells.
    complete: bool = False
    opaque: list[Local] = field(default_factory=list)
    # An environment also holds what no index has, such as conda's own packages.
    installed: bool = False

    @property
    def only_python(self) -> str | None:
        match = re.fullmatch(r"==(3\.\d+)\.\*", str(self.pythons))
        return match[1] if match else None

    def add_local(self, spelt: str) -> None:
        path, extras = split_extras(unquote(re.sub(r"^file:(//)?|#.*", "", spelt)))
        if (local := Local(self.locate(path), extras)) not in self.local:
            self.local.append(local)

    def locate(self, spelt: str) -> Path:
        """pip takes a path from the current folder, and people often mean the file's."""
        beside = self.folder / Path(spelt).expanduser()
        here = spelt != "." or any(beside.glob("setup.py")) or any(beside.glob("pyproject.toml"))
        return (beside if here and beside.exists() else Path(spelt).expanduser()).resolve()

    def address(self, spelt: str) -> str:
        spelt = os.path.expandvars(spelt)
        return spelt.rstrip("/") if "://" in spelt else self.locate(spelt).as_uri()

    def add_index(self, spelt: str | None, default: bool = False) -> None:
        """The public index stands for whichever one uv is set to use."""
        address = spelt and self.address(spelt)
        if not address or address == PYPI_SIMPLE_ENDPOINT.rstrip("/"):
            return
        if default:
            self.default_index = address
        elif address not in self.indexes:
            self.indexes.append(address)

    def applies(self, marker: Marker | str | None, **facts: str | frozenset[str]) -> bool:
        return not marker or Marker(str(marker)).evaluate(facts_of(self.python) | facts)

    def add(self, requirement: Requirement) -> None:
        name = requirement.name = canonicalize_name(requirement.name)
        requirement.marker = None
        if earlier := self.requirements.get(name):
            pins = {exact(one) or one.url for one in (earlier, requirement)} - {None}
            if len(pins) > 1:
                raise ValueError(f"it has both {earlier} and {requirement}. Keep one.")
            requirement.specifier &= earlier.specifier
            requirement.extras |= earlier.extras
            requirement.url = requirement.url or earlier.url
        if requirement.url:
            requirement.specifier = SpecifierSet()
        self.requirements[name] = requirement


def split_extras(spelt: str) -> tuple[str, frozenset[str]]:
    """As in .[train,gpu]"""
    match = re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", spelt.strip())
    path, names = match.groups() if match and not Path(spelt).exists() else (spelt, "")
    return path, frozenset(map(canonicalize_name, re.findall(r"[\w.-]+", names)))


def facts_of(python: str) -> dict[str, str]:
    # The patch release is not known yet, and an early one is seldom installed.
    return {"python_version": python, "python_full_version": f"{python}.99"}
