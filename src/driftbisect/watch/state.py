"""The watch's state file. It may come from a job that ran upstream code, so nothing is trusted."""

from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import ValidationError, field_validator

from driftbisect.model import parsing
from driftbisect.model.parsing import ReleaseNumber
from driftbisect.model.report import Finding, Model, Text
from driftbisect.util.errors import UsageError
from driftbisect.util.files import write_atomically
from driftbisect.util.validation import first_problem

FORMAT = 1
MOST_BYTES = 20_000_000
Status = Literal["open", "fixed"]


class Watched(Model):
    seen: list[ReleaseNumber] = []
    # By case: the highest release at which it passed.
    passed: dict[str, ReleaseNumber] = {}
    # By case: the signature of a failure that was there before the watch could see it begin.
    inherited: dict[str, str] = {}


class Regression(Model):
    finding: Finding
    device: Text
    # The cases that still fail, with their signatures.
    failing: dict[Text, Text]
    last_bad: ReleaseNumber
    fixed_in: ReleaseNumber | None = None
    # By channel: what it was last told.
    told: dict[str, str] = {}

    @field_validator("finding")
    @classmethod
    def _names_a_release(cls, finding: Finding) -> Finding:
        finding.package = parsing.package(finding.package)
        finding.after = str(Version(finding.after))
        return finding

    @property
    def name(self) -> str:
        return f"{self.finding.package} {self.finding.after}"

    def covers(self, version: Version) -> bool:
        fixed = self.fixed_in is not None and version >= Version(self.fixed_in)
        return version >= Version(self.finding.after) and not fixed

    @property
    def status(self) -> Status:
        return "fixed" if self.fixed_in else "open"


class State(Model):
    format: int
    packages: dict[str, Watched] = {}
    regressions: list[Regression] = []

    @field_validator("format")
    @classmethod
    def _not_newer(cls, found: int) -> int:
        if found > FORMAT:
            raise ValueError("it was written by a newer driftbisect")
        return found

    def text(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"


def load(file: Path) -> State:
    if not file.exists():
        return State(format=FORMAT)
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a watch's state.")
    try:
        return State.model_validate_json(file.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise UsageError(
            f"{file} cannot be read as a watch's state: {first_problem(error)}"
        ) from None


def save(state: State, file: Path) -> None:
    write_atomically(file, state.text())
