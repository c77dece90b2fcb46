"""What one run says about one case."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from driftbisect.model.base import Model, Text
from driftbisect.model.divergence import Divergence
from driftbisect.model.failure import same_failure
from driftbisect.model.wording import Wording
from driftbisect.util.redact import clean

# A process keeps only the end of its output, which may start inside a secret that is then no longer
# recognised. So a log is cut again, a little shorter, after its secrets have been hidden.
Log = Annotated[str, BeforeValidator(lambda log: clean(log)[-60_000:])]
Outcome = Literal["pass", "mismatch", "crash", "hang", "skip"]

# The signatures of a job that fails because of its metrics.
METRIC_OFF, METRIC_NOT_FINITE = "metric off", "metric not finite"
# That of a job whose trace differs from the baseline's.
DIVERGED = "diverged"
# That of a traced job that breaks rules of training. Their names follow after a colon.
RULE_BROKEN = "rule broken"
# These say only that a run is unlike the baseline, and not which of the two is right.
UNLIKE_THE_BASELINE = (METRIC_OFF, DIVERGED)


class Expectation(Model):
    """A failure that the matrix file expects."""

    signature: Text
    link: Text
    # The size of the error, if the entry gives one.
    error: float | None = None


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


class Violation(Model):
    """The first step at which a traced run breaks one of the rules of training."""

    rule: str
    step: int
    message: Text
    # The name of the stack that it ran on. Only the report's own list has it.
    stack: Text = ""


class Alteration(Model):
    """Something that was changed in a job, to run it in miniature."""

    # "training" is for the settings that decide what is computed, and "output" for all others.
    kind: Literal["ranks", "model", "data", "training", "output", "gave way"]
    name: Text
    before: Text
    after: Text


class CheckDetails(Model):
    """What only a case of a check has."""

    # The path of the check's file, if that is under the current folder.
    file: Text | None = None
    # The adapters that acted.
    adapters: list[str] = []
    # For a mismatch, the errors of the tensors that are furthest off.
    tensors: dict[Text, float | None] = {}
    # For a mismatch, the error of each quantity that is off. It is empty unless each has one.
    errors: dict[Text, float] = {}
    # The training run under test, and then the runs that it was compared with.
    training: list[Training] = []
    # For a case of the user's config file, the case of the bundled file that is most like it.
    bundled_case: str | None = Field(default=None, exclude=True)


class Metrics(Model):
    """The numbers that a job logged, by the name of the metric."""

    # None stands for NaN and infinity, which JSON lacks.
    series: dict[str, list[float | None]] = {}
    # The step of each value, where the log gave one.
    steps: dict[str, list[int]] = {}
    # Where the values were read.
    sources: dict[str, Text] = {}

    def curve(self, metric: str) -> dict[int, float | None]:
        """Return the values by step. If they were logged without steps, count them from 1."""
        values = self.series.get(metric, [])
        return dict(zip(self.steps.get(metric) or range(1, len(values) + 1), values, strict=True))


# In JSON, the fields of these parts stand directly in the result.
_PARTS: dict[str, type[Model]] = {"check": CheckDetails, "metrics": Metrics}


class Result(Model):
    case: Text
    outcome: Outcome
    # A short text that tells this failure from others.
    signature: Text = ""
    message: Text = ""
    # The relative distance from the reference, and the largest distance that would pass.
    error: float | None = None
    limit: float | None = None
    # Set where a failure may say more about the stack or the machine than about the case.
    cause: Literal["import", "memory", "machine"] | None = None
    # For a job that raised an exception: the function, and its package if that is installed.
    raised_in: Text = ""

    # What was computed. The trace is a file under the cache's folder `traces`.
    trace: str | None = None
    check: CheckDetails = Field(default_factory=CheckDetails)
    metrics: Metrics = Field(default_factory=Metrics)
    # With --trace, where the run parts from the baseline. The report has that once.
    divergence: Divergence | None = Field(default=None, exclude=True)
    # With --trace: the rules that it broke, why others were not judged, and how far it came.
    violations: list[Violation] = []
    rules_not_judged: dict[str, Text] = {}
    extent: Text = ""
    # With --tiny.
    alterations: list[Alteration] = []
    # With --cost: the run's `Usage`, and its `Profile` if it has one. Neither is ever stored.
    usage: Any = Field(default=None, exclude=True)
    profile: Any = Field(default=None, exclude=True)

    # How the run went. The report has the imported packages once for each probe.
    cached: bool = False
    seconds: float = 0.0
    warnings: list[Text] = []
    # For each package that was watched, whether its code ran.
    ran: dict[str, bool] = {}
    imported: dict[str, Imported] = Field(default={}, exclude=True)
    log: Log = Field(default="", exclude=True)

    # What the report adds.
    wording: Wording | None = Field(default=None, exclude=True)
    reproduce: Text = ""
    expected: Expectation | None = None
    log_file: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_parts(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: part.model_validate(fields) for name, part in _PARTS.items()} | fields

    @model_serializer(mode="wrap")
    def _flat(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = serialize(self)
        for name in _PARTS:
            fields |= fields.pop(name, {})
        return fields

    @property
    def tested(self) -> bool:
        return self.outcome != "skip"

    @property
    def crashed(self) -> bool:
        """Whether the run broke off, so that nothing says what it would have computed."""
        return self.outcome in ("crash", "hang")

    def title(self, others: Sequence[str] = ()) -> str:
        """Say what went wrong, with the labels that these other cases of its check have too."""
        wording = self.wording or Wording(subject=self.case.partition("[")[0])
        return wording.title(self.outcome, self.signature, self.case, others)

    @property
    def failed(self) -> bool:
        return self.outcome not in ("pass", "skip")

    @property
    def can_be_compared(self) -> bool:
        """Whether it passed or left values. Two bare failures may hide any difference."""
        return self.outcome == "pass" or bool(self.trace or self.metrics.series)

    @property
    def known(self) -> bool:
        expected = self.expected
        return expected is not None and same_failure(self, expected.signature, expected.error)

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


# By case id.
Results = dict[str, Result]


def tally(results: Iterable[Result]) -> str:
    """Count the results by outcome, as in "3 pass, 1 skip"."""
    counts = Counter(result.label for result in results).most_common()
    return ", ".join(f"{number} {label}" for label, number in counts) or "no cases"
