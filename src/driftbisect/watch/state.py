"""The watch's state file: the releases that it has seen, and the regressions that it follows.

The file may come from a job that ran upstream code, so all of it is validated when it is read.
"""

from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import ConfigDict, ValidationError, field_validator

from driftbisect.model import parsing
from driftbisect.model.base import Model, Text
from driftbisect.model.finding import Finding
from driftbisect.model.parsing import ReleaseNumber
from driftbisect.util.errors import UsageError
from driftbisect.util.files import write_atomically
from driftbisect.util.validation import first_problem

# Format 2 added findings of kind "change", which a reader of format 1 would report as fixed.
FORMAT = 2
MOST_BYTES = 20_000_000
Status = Literal["open", "fixed", "accepted"]


class Watched(Model):
    """What the watch remembers of one package."""

    seen: list[ReleaseNumber] = []
    # By case: the highest release at which it passed.
    passed: dict[str, ReleaseNumber] = {}
    # By case: the signature of a failure that was there before the watch could see it begin.
    inherited: dict[str, str] = {}
    # The cases that were skipped at the newest release.
    skipped: list[str] = []
    # The release since which no change has been announced. Slow drift is measured from it.
    steady_since: ReleaseNumber | None = None


class Regression(Model):
    """A finding that is announced: a release broke some cases, or changed what they compute."""

    finding: Finding
    device: Text
    # The cases that still fail, with their signatures.
    failing: dict[Text, Text]
    # The highest release at which they are known to fail.
    last_bad: ReleaseNumber
    fixed_in: ReleaseNumber | None = None
    # The matrix file's reason for accepting it, if it does.
    accepted: Text | None = None
    # By channel: what it was last told.
    told: dict[str, str] = {}

    @field_validator("finding")
    @classmethod
    def _names_a_release(cls, finding: Finding) -> Finding:
        finding.name = parsing.package(finding.name)
        finding.after = str(Version(finding.after))
        return finding

    @property
    def release(self) -> str:
        return f"{self.finding.name} {self.finding.after}"

    @property
    def name(self) -> str:
        """What identifies it and its issue. One release can break some cases and change others."""
        if self.finding.costs:
            return f"{self.release}, cost"
        return f"{self.release}, changed" if self.finding.kind == "change" else self.release

    def covers(self, version: Version) -> bool:
        """Return whether this version of the package has the regression."""
        fixed = self.fixed_in is not None and version >= Version(self.fixed_in)
        return version >= Version(self.finding.after) and not fixed

    @property
    def status(self) -> Status:
        if self.fixed_in:
            return "fixed"
        return "accepted" if self.accepted else "open"


class State(Model):
    # A file with other keys is the user's own, or holds something that saving would lose.
    model_config = ConfigDict(extra="forbid")

    format: int
    packages: dict[str, Watched] = {}
    regressions: list[Regression] = []

    @field_validator("format")
    @classmethod
    def _not_newer(cls, found: int) -> int:
        """Refuse a newer format. An older one only lacks fields, and is saved in today's."""
        if found > FORMAT:
            raise ValueError("it was written by a newer driftbisect")
        return FORMAT

    def text(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"

    def is_behind(self, other: "State") -> bool:
        """Return whether the other state has seen a release, a finding or a fix that this lacks."""
        return not other._events() <= self._events()

    def copy_told_from(self, other: "State") -> None:
        """Take over the other state's record of what was sent, so that nothing is sent twice."""
        told = {regression.name: regression.told for regression in other.regressions}
        for regression in self.regressions:
            regression.told |= told.get(regression.name, {})

    def _events(self) -> set[tuple[str, str]]:
        """Return what has happened so far. A run of the watch only ever adds to this set."""
        events = set()
        for package, watched in self.packages.items():
            events |= {(package, version) for version in watched.seen}
        for regression in self.regressions:
            events.add((regression.name, "found"))
            if regression.fixed_in:
                events.add((regression.name, "fixed"))
        return events


def load(file: Path) -> State:
    """Read the file. If there is none, return the state of a watch that has seen nothing."""
    if not file.exists():
        return State(format=FORMAT)
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a watch's state.")
    return parse(file.read_bytes(), str(file))


def parse(content: bytes, name: str) -> State:
    """Read a state of any format up to today's. Errors call it `name`."""
    try:
        return State.model_validate_json(content.decode("utf-8-sig", "replace"))
    except ValidationError as error:
        raise UsageError(
            f"{name} cannot be read as a watch's state: {first_problem(error)}"
        ) from None


def save(state: State, file: Path) -> None:
    """Write the state, through a link if the path is one. Refuse to replace any other file."""
    load(file)
    write_atomically(file.resolve(), state.text())
