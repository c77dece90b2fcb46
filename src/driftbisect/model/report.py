"""What a run found. `report.json` is this model, and every other report is a view of it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from driftbisect.model.divergence import Divergence
from driftbisect.util.redact import clean
from driftbisect.util.text import count

# Text that may come from outside. Secrets and control characters are removed as it is assigned.
Text = Annotated[str, BeforeValidator(clean)]
# A process keeps only the end of its output, which may start inside a secret that is then no longer
# recognised. So a log is cut again, a little shorter, after its secrets have been hidden.
Log = Annotated[str, BeforeValidator(lambda log: clean(log)[-60_000:])]
Outcome = Literal["pass", "mismatch", "crash", "hang", "skip"]
Kind = Literal["regression", "fix", "change"]
# The values of each metric. None stands for NaN and infinity, which JSON lacks.
Series = dict[str, list[float | None]]

# The signatures of a run of the user's command that fails because of its metrics.
METRIC_OFF, METRIC_NOT_FINITE = "metric off", "metric not finite"
# That of a run whose trace differs from the baseline's.
DIVERGED = "diverged"
# These say only that a run is unlike the baseline, and not which of the two is right.
UNLIKE_THE_BASELINE = (METRIC_OFF, DIVERGED)


class Model(BaseModel):
    model_config = ConfigDict(validate_assignment=True, serialize_by_alias=True)


# A known failure's error may be this many times larger or smaller than its entry says.
KNOWN_ERROR_RATIO = 1.25


class Expectation(Model):
    """A known failure from the matrix file."""

    signature: Text
    link: Text
    # The size of the error, if the entry gives one.
    error: float | None = None

    def describes(self, result: "Result") -> bool:
        """Return whether the result has this failure's signature, and about its size."""
        if self.error is None or self.signature != result.signature:
            return self.signature == result.signature
        lowest, highest = self.error / KNOWN_ERROR_RATIO, self.error * KNOWN_ERROR_RATIO
        return result.error is not None and lowest <= result.error <= highest


class Training(Model):
    """The figures of one whole training run, as the convergence check makes."""

    name: Text
    loss: list[float | None]
    final_loss: float | None
    samples_per_second: float
    peak_memory: float


class Imported(Model):
    """A package as a probe's own processes found it."""

    version: Text
    # The file that was imported. The path starts at the cache's folder if it lies in there.
    place: Text


class Result(Model):
    """What one run says about one case."""

    case: Text
    outcome: Outcome
    # A short text that is equal for two failures of the same kind.
    signature: Text = ""
    message: Text = ""
    # The relative distance from the reference, and the largest distance that would pass.
    error: float | None = None
    limit: float | None = None
    cached: bool = False
    seconds: float = 0.0
    adapters: list[str] = []
    tensors: dict[Text, float | None] = {}
    series: Series = {}
    # For each metric: the step of each value, where the log gave one, and where it was read.
    steps: dict[str, list[int]] = {}
    sources: dict[str, Text] = {}
    # The file with what the case computed, under the cache's folder `traces`.
    trace: str | None = None
    # With --trace, where the run parts from the baseline. The report has that once.
    divergence: Divergence | None = Field(default=None, exclude=True)
    # For a command that raised an exception: the function, and its package if that is installed.
    raised_in: Text = ""
    # Within one search, results with one signature that computed the same values share a group.
    group: int = Field(default=0, exclude=True)
    # The training run under test, and then the runs that it was compared with.
    training: list[Training] = []
    reproduce: Text = ""
    warnings: list[Text] = []
    # Set where a failure may say more about the stack or the machine than about the case.
    cause: Literal["import", "memory", "machine"] | None = None
    expected: Expectation | None = None
    # The path of the check's file, if that is under the current folder.
    file: Text | None = None
    # The report has this once for each probe.
    imported: dict[str, Imported] = Field(default={}, exclude=True)
    # For a case of the user's DeepSpeed file, the case of the bundled file that is most like it.
    bundled_case: str | None = Field(default=None, exclude=True)
    log_file: str | None = None
    log: Log = Field(default="", exclude=True)

    @property
    def failed(self) -> bool:
        return self.outcome not in ("pass", "skip")

    @property
    def known(self) -> bool:
        return self.expected is not None and self.expected.describes(self)

    @property
    def unexpected(self) -> bool:
        """Whether this is a new failure, or a known failure has changed or gone."""
        if self.known:
            return False
        return self.failed or (self.outcome == "pass" and self.expected is not None)

    @property
    def label(self) -> str:
        """The outcome as reports show it, in the light of the known failures."""
        if self.known:
            return "known"
        return "unexpected pass" if self.unexpected and not self.failed else self.outcome

    @property
    def state(self) -> str | None:
        """What a search compares: equal for two results if nothing changed, and None for a skip."""
        if self.outcome == "skip":
            return None
        verdict = self.signature or self.outcome
        return f"{verdict}\t{self.group}" if self.group else verdict


# By case id.
Results = dict[str, Result]


def tally(results: Iterable[Result]) -> str:
    """Count the results by outcome, as in "3 pass, 1 skip"."""
    counts = Counter(result.label for result in results).most_common()
    return ", ".join(f"{number} {label}" for label, number in counts) or "no cases"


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
        return any(result.state for result in self.results)


class Runs(Model):
    """How often a case was run on one stack, and how often it failed."""

    failed: int
    total: int

    def __str__(self) -> str:
        return f"{self.failed} of {count(self.total, 'run')}"


class Distance(Model):
    """How far apart two runs are, relative to their size, and how much rounding explains."""

    # None stands for infinity: the shapes differ, or only one of the runs is finite.
    size: float | None
    limit: float
    message: Text
    divergence: Divergence | None = Field(default=None, exclude=True)

    @property
    def ratio(self) -> float:
        """The distance in multiples of the limit."""
        if self.size is None or (self.size and not self.limit):
            return math.inf
        return self.size / self.limit if self.size else 0.0


class Change(Model):
    """One case's results before and after a boundary."""

    before: Result
    after: Result
    runs_before: Runs | None = None
    runs_after: Runs | None = None
    # Set where only a direct comparison of the two runs tells them apart.
    distance: Distance | None = None


class Commit(Model):
    hash: str
    title: Text
    link: Text | None = None
    pull_request: Text | None = None
    # Whether the result changed by losing it: only the older release's branch has the commit.
    dropped: bool = False


class Finding(Model):
    """A confirmed change of results between two versions of a package."""

    package: str
    kind: Kind
    before: Text
    after: Text
    # The releases between the two, which could not be installed or run.
    untested: list[Text] = []
    # With --commits: the commits that may have made the change, and the hash if there is only one.
    commit: str | None = None
    suspects: list[Commit] = []
    cases: list[Text] = []
    changes: list[Change] = []
    yanked: list[Text] = []
    # The main packages that were the same before and after, and those that had to change too.
    held: list[Text] = []
    moved_with: list[Text] = []
    # The changes of other packages without which this one does not show.
    together_with: list[Text] = []
    reproduce: Text = ""
    # For a regression or a change, the requirement that avoids it.
    constraint: Text | None = None
    # Python and every package, on the two stacks that confirmed it.
    stack_before: dict[str, Text] = {}
    stack_after: dict[str, Text] = {}
    hardware: Text = ""
    issue_file: str | None = None
    # The name of the file that shows it without driftbisect, if there is one.
    script: str | None = None
    script_text: str = Field(default="", exclude=True)


class Cause(Model):
    """A config key, a variable or a commit of the user's that a confirmed change follows."""

    axis: Literal["key", "variable", "commit"]
    # A dotted key, a variable or a full hash.
    name: Text
    # The two values, or the commit's title.
    detail: Text
    # The other keys or variables without which the change does not show.
    together_with: list[Text] = []
    # Other commits that may be the cause, since they could not be tested.
    untested: list[Text] = []
    cases: list[Text] = []
    changes: list[Change] = []


class Difference(Model):
    """A case that differs between the two stacks of a comparison."""

    case: Text
    kind: Literal["worse", "better", "moved"]
    # The `name` of the verdict that it belongs to.
    comparison: Text
    change: Change
    # The matrix file's reason for accepting it, if it does.
    accepted: Text | None = None

    @property
    def blocks(self) -> bool:
        return self.kind != "better" and self.accepted is None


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
    findings: list[Finding] = []
    causes: list[Cause] = []
    advisories: list[Advisory] = []
    divergence: Divergence | None = None
    grid: Grid | None = None
    notes: list[Note] = []
    probes: list[Probe] = []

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
        changes = [change for found in [*self.causes, *self.findings] for change in found.changes]  # type: ignore[attr-defined]
        changes += [difference.change for difference in self.differences]
        holders = [x for c in changes for x in (c.distance, c.after, c.before) if x]
        holders += [result for probe in self.answers for result in probe.results]
        return next((holder.divergence for holder in holders if holder.divergence), None)

    def note(self, text: str, output: str = "") -> None:
        """Add a note, unless the report already has it."""
        if (note := Note(text=text, output=output)) not in self.notes:
            self.notes.append(note)
