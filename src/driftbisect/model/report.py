"""What a run found. `report.json` is this model, and every other report is a view of it."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from driftbisect.model.base import Model, Text
from driftbisect.model.cost import Cost
from driftbisect.model.divergence import Divergence
from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import Alteration, Imported, Outcome, Result, Violation

DifferenceKind = Literal["worse", "better", "moved", "slower", "larger"]
_FIELDS_OF_A_CAUSE = ("axis", "detail", "together_with", "untested", "cases", "changes")


class Probe(Model):
    """One run of the selected cases, or of the user's command, on one stack."""

    name: Text
    python: str | None = None
    device: str | None = None
    versions: dict[str, Text] = {}
    # Of the main packages, those that the workload imported.
    imported: dict[str, Imported] = {}
    attempt: int = 1
    # Whether it ran only for others to be compared with.
    baseline: bool = False
    # The `name` of the verdict that it was run for, if any. Its failures then fail nothing.
    comparison: Text | None = None
    results: list[Result] = []
    # Why the stack could not be resolved or installed.
    problem: Text | None = None

    @property
    def label(self) -> str:
        return self.name + (f", run {self.attempt}" if self.attempt > 1 else "")

    @property
    def tested(self) -> bool:
        """Whether some case ran to its end. One that crashes checks nothing, known or not."""
        return any(result.tested and not result.crashed for result in self.results)


class Difference(Model):
    """A case that differs between the two stacks of a comparison."""

    case: Text
    kind: DifferenceKind
    # For a cost: the new over the old, and its interval.
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    # The `name` of the verdict that it belongs to.
    comparison: Text
    change: Change
    # The matrix file's reason for accepting it, if it does.
    accepted: Text | None = None

    @property
    def blocks(self) -> bool:
        return self.kind != "better" and self.accepted is None


class CaseNotJudged(Model):
    """A case that ran in a comparison, and says nothing about the upgrade."""

    case: Text
    reason: Text
    # The `name` of the verdict that it belongs to.
    comparison: Text


class Coverage(Model):
    """A package that differs between the two stacks of a comparison, and whether it was tested."""

    package: str
    # None where the stack does not have it.
    before: Text | None
    after: Text | None
    # Whether its code ran in a case or job that was judged on both stacks.
    exercised: bool
    # Whether it can change a training run's numbers.
    computes: bool
    # Whether the user has listed it as `untested`.
    waived: bool = False
    # For a GPU library that did not run: the exercised package whose upgrade brought it along.
    part_of: str | None = None
    # Another cell of the same run that has exercised this very change.
    exercised_in: Text | None = None
    # The `name` of the verdict that it belongs to.
    comparison: Text = ""

    @property
    def untested(self) -> bool:
        """Whether it keeps the upgrade from being called safe."""
        return self.computes and not (
            self.exercised or self.waived or self.part_of or self.exercised_in
        )


class Advisory(Model):
    """A known bug that a stack has, or that explains some failures."""

    id: str
    package: str
    summary: str
    # The first release after it that is known not to have it.
    fixed_in: str | None
    # Which releases have it, in words.
    releases: str
    workaround: str = ""
    links: list[str] = []
    # The failing cases that it explains.
    cases: list[Text] = []


class Verdict(Model):
    """Whether an upgrade is safe: the answer of `compare`, or of a cell that compares."""

    name: Text
    safe: bool
    # False where it is not safe only for lack of evidence.
    judged: bool = True
    text: Text


class Grid(Model):
    """Each case's outcome on each release, or None where that could not be installed."""

    releases: list[str]
    outcomes: dict[Text, list[Outcome | None]]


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
    verdicts: list[Verdict] = []
    differences: list[Difference] = []
    not_judged: list[CaseNotJudged] = []
    coverage: list[Coverage] = []
    # With --cost: of the two ends or, in a scan, of each release against the first.
    costs: list[Cost] = []
    findings: list[Finding] = []
    advisories: list[Advisory] = []
    # The known bugs that an audited upgrade does away with.
    mended: list[Advisory] = []
    divergence: Divergence | None = None
    violations: list[Violation] = []
    # With --tiny: all that was changed in the job, on any stack.
    alterations: list[Alteration] = []
    grid: Grid | None = None
    notes: list[Note] = []
    probes: list[Probe] = []

    @model_validator(mode="before")
    @classmethod
    def _with_causes(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and fields.get("causes")):
            return fields
        causes = [{"kind": Change(**one["changes"][0]).kind, **one} for one in fields["causes"]]
        return fields | {"findings": [*causes, *fields["findings"]]}

    @model_serializer(mode="wrap")
    def _causes_apart(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """In report.json, a finding that blames no package stands under `causes`."""
        fields: dict[str, Any] = serialize(self)
        findings = fields["findings"]
        fields["findings"] = [one for one in findings if one["axis"] == "package"]
        fields["causes"] = [
            {"name": one["package"], **{key: one[key] for key in _FIELDS_OF_A_CAUSE}}
            for one in findings
            if one["axis"] != "package"
        ]
        return fields

    @property
    def lists_results(self) -> bool:
        """Whether the results are the answer. In a search they only lead to the findings."""
        return self.command in ("check", "matrix")

    @property
    def answers(self) -> list[Probe]:
        """The probes whose results are the answer."""
        if not self.lists_results:
            return []
        return [probe for probe in self.probes if not (probe.baseline or probe.comparison)]

    def first_divergence(self) -> Divergence | None:
        """Return where runs part in the first of the answers that has traces."""
        changes = [change for found in self.findings for change in found.changes]
        changes += [difference.change for difference in self.differences]
        holders = [x for c in changes for x in (c.distance, c.after, c.before) if x]
        holders += [result for probe in self.answers for result in probe.results]
        return next((holder.divergence for holder in holders if holder.divergence), None)

    def violations_by_stack(self) -> list[Violation]:
        """Return each rule that a stack has broken, as the first of its runs did."""
        found: dict[tuple[str, str], Violation] = {}
        for probe in self.probes:
            for one in (one for result in probe.results for one in result.violations):
                found.setdefault(
                    (probe.name, one.rule), one.model_copy(update={"stack": probe.name})
                )
        return list(found.values())

    def alterations_of_all_runs(self) -> list[Alteration]:
        results = (result for probe in self.probes for result in probe.results)
        return list({repr(one): one for result in results for one in result.alterations}.values())

    def set_verdict(self, verdict: Verdict) -> None:
        """Add the verdict, in place of an earlier one with its name."""
        self.verdicts = list({one.name: one for one in [*self.verdicts, verdict]}.values())

    def note(self, text: str, output: str = "") -> None:
        """Add a note, unless the report already has it."""
        if (note := Note(text=text, output=output)) not in self.notes:
            self.notes.append(note)
