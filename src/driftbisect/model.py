"""What a run found. `report.json` is this model, and every other report is a view of it."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from .text import clean

Text = Annotated[str, BeforeValidator(clean)]
Outcome = Literal["pass", "mismatch", "crash", "hang", "skip"]
Kind = Literal["regression", "fix", "change"]


class Model(BaseModel):
    model_config = ConfigDict(validate_assignment=True, serialize_by_alias=True)


class Result(Model):
    case: Text
    outcome: Outcome
    signature: Text = ""
    message: Text = ""
    error: float | None = None
    limit: float | None = None
    cached: bool = False
    seconds: float = 0.0
    adapters: list[str] = []
    # Set where a failure may say more about the stack or the machine than about the case.
    cause: Literal["import", "memory", "machine"] | None = None
    log_file: str | None = None
    log: Text = Field(default="", exclude=True)

    @property
    def failed(self) -> bool:
        return self.outcome not in ("pass", "skip")

    @property
    def state(self) -> str | None:
        """Equal for two results if nothing changed between them. A skip says nothing."""
        return None if self.outcome == "skip" else self.signature or self.outcome


class Probe(Model):
    name: Text
    python: str | None = None
    versions: dict[str, Text] = {}
    attempt: int = 1
    results: list[Result] = []
    # Why the stack could not be resolved or installed.
    problem: Text | None = None


class Change(Model):
    before: Result
    after: Result


class Finding(Model):
    package: str
    kind: Kind
    before: str
    after: str
    untested: list[str] = []
    commit: str | None = None
    cases: list[Text] = []
    changes: list[Change] = []
    yanked: list[str] = []
    # The main packages that were the same on both sides, and those that could not be.
    held: list[Text] = []
    moved_with: list[Text] = []
    reproduce: Text = ""


class Note(Model):
    text: Text
    output: Text = ""


class Report(Model):
    format: int = Field(default=1, alias="schema")
    command: str
    title: Text = ""
    setting: Text = ""
    exit_code: int = 3
    error: Text | None = None
    findings: list[Finding] = []
    notes: list[Note] = []
    probes: list[Probe] = []

    def note(self, text: str, output: str = "") -> None:
        self.notes.append(Note(text=text, output=output))
