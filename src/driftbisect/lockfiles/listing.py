"""What a requirements or lock file asks for, whatever its format."""

from dataclasses import dataclass, field

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version


@dataclass
class Listing:
    python: str
    requirements: dict[str, Requirement] = field(default_factory=dict)
    constraints: list[Requirement] = field(default_factory=list)
    # Folders and files of the machine that wrote it, such as the project itself.
    local: list[str] = field(default_factory=list)
    pythons: SpecifierSet = field(default_factory=SpecifierSet)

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


def facts_of(python: str) -> dict[str, str]:
    # The patch release is not known yet, and an early one is seldom installed.
    return {"python_version": python, "python_full_version": f"{python}.99"}


def exact(requirement: Requirement) -> Version | None:
    pins = [clause.version for clause in requirement.specifier if clause.operator in ("==", "===")]
    return next((Version(pin) for pin in pins if not pin.endswith("*")), None)
