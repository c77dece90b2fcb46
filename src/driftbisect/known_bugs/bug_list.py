"""Reads known_bugs.toml. The list explains results, and never decides one or steers a search."""

import functools
from collections.abc import Iterable
from datetime import date
from typing import Literal

import tomli
from packaging.version import Version

from driftbisect.model import case_id
from driftbisect.model.failure import same_failure
from driftbisect.model.report import Advisory
from driftbisect.model.result import Expectation, Result
from driftbisect.util import paths
from driftbisect.util.validation import Table

# Whether a release has a bug. "unmeasured" is any release outside what has been run.
Status = Literal["bad", "good", "unmeasured"]
# An audit asks for the status of every bug on every release.
_parsed = functools.cache(Version)


def listed_id(result: Result) -> str:
    """Return the id under which the list would have the result's case."""
    return case_id.on_two_ranks(result.check.bundled_case or result.case)


class Needs(Table):
    """What a config file must have for a bug to reach it. An empty list asks for nothing."""

    stage: list[int] = []
    dtype: list[str] = []
    fsdp: list[int] = []
    scheduler: list[str] = []
    # Dotted keys of a DeepSpeed file that must all be switched on.
    keys: list[str] = []


class Symptom(Table):
    """How a case fails where the bug is."""

    id: str
    signature: str
    error: float | None = None

    def expectation(self, link: str) -> Expectation:
        return Expectation(signature=self.signature, link=link, error=self.error)

    def describes(self, result: Result) -> bool:
        return listed_id(result) == self.id and same_failure(result, self.signature, self.error)


class ExtraCost(Table):
    """What a bug costs that changes no result. The ratio is of one job, which `cause` names."""

    kind: Literal["slower", "larger"]
    ratio: float


class Bug(Table):
    package: str
    # The other packages without which it cannot happen.
    also_needs: list[str] = []
    summary: str
    cause: str = ""
    # The first and the last release that were measured to have it.
    bad: list[str]
    # The nearest releases that were measured not to, below and above.
    good: list[str] = []
    needs: Needs = Needs()
    device: str | None = None
    workaround: str = ""
    links: list[str] = []
    cases: list[Symptom]
    cost: ExtraCost | None = None

    @functools.cached_property
    def good_before(self) -> str | None:
        return next((v for v in self.good if Version(v) < Version(self.bad[0])), None)

    @functools.cached_property
    def good_after(self) -> str | None:
        return next((v for v in self.good if Version(v) > Version(self.bad[-1])), None)

    @property
    def crashes(self) -> bool:
        """Whether it shows only as an exception, with a signature like "KeyError in torch:f"."""
        return bool(self.cases) and all("Error in " in case.signature for case in self.cases)

    @property
    def order(self) -> tuple[bool, bool]:
        """Wrong results are listed first, then costs, then crashes, which announce themselves."""
        return self.crashes, self.cost is not None

    @property
    def description(self) -> str:
        if not self.cost:
            return self.summary
        return f"{self.cost.kind.upper()}, {self.cost.ratio:g} times in one job: {self.summary}"

    def status(self, version: Version) -> Status:
        version = _parsed(version.public)  # a build such as +cu121 has its release's bugs
        if _parsed(self.bad[0]) <= version <= _parsed(self.bad[-1]):
            return "bad"
        is_before = self.good_before and version <= _parsed(self.good_before)
        is_after = self.good_after and version >= _parsed(self.good_after)
        return "good" if is_before or is_after else "unmeasured"


class BugList(Table):
    format: Literal[1]
    # For each package, the day of each release that the list knows of, in version order.
    releases: dict[str, dict[str, date]]
    # For each package, the others that all of its listed releases install.
    requires: dict[str, list[str]] = {}
    bugs: dict[str, Bug]

    def of(self, package: str) -> dict[str, Bug]:
        return {name: bug for name, bug in self.bugs.items() if bug.package == package}

    def with_dependencies(self, packages: Iterable[str]) -> set[str]:
        return {name for package in packages for name in [package, *self.requires.get(package, [])]}

    def extent(self, bug: Bug) -> str:
        """Say which releases have the bug, and where that has not been measured."""
        first, last = bug.bad
        text = first if first == last else f"{first} to {last}"
        if not self._are_neighbours(bug.package, bug.good_before, first):
            back = f", though not {bug.good_before}" if bug.good_before else ""
            text += f", and perhaps earlier{back}"
        if self._are_neighbours(bug.package, last, bug.good_after):
            return f"{text}; fixed in {bug.good_after}"
        if bug.good_after:
            return f"{text}; fixed by {bug.good_after}, and not measured in between"
        is_newest = last == list(self.releases[bug.package])[-1]
        return f"{text}; not fixed" if is_newest else f"{text}; later releases not measured"

    def advisory(self, name: str) -> Advisory:
        bug = self.bugs[name]
        return Advisory(
            id=name,
            package=bug.package,
            summary=bug.description,
            fixed_in=bug.good_after,
            releases=self.extent(bug),
            workaround=bug.workaround,
            links=bug.links,
        )

    def _are_neighbours(self, package: str, one: str | None, other: str | None) -> bool:
        order = list(self.releases[package])
        return bool(one and other and order.index(other) - order.index(one) == 1)


@functools.cache
def load() -> BugList:
    return BugList.model_validate(tomli.loads(paths.KNOWN_BUGS.read_text("utf-8")))
