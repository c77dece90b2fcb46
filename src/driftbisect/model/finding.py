"""A confirmed change of results, and what it is blamed on."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import AliasChoices, Field

from driftbisect.model.base import Model, Text
from driftbisect.model.cost import Cost
from driftbisect.model.judgement import Distance
from driftbisect.model.result import DIVERGED, UNLIKE_THE_BASELINE, Result
from driftbisect.util.redact import clean
from driftbisect.util.text import count

Kind = Literal["regression", "fix", "change"]
# An error has fallen clearly if it is at most this share of what it was.
CLEARLY_LESS = 0.5


class Runs(Model):
    """How often a case was run on one stack, and how often it failed."""

    failed: int
    total: int

    def __str__(self) -> str:
        return f"{self.failed} of {count(self.total, 'run')}"


class Change(Model):
    """One case's results before and after a boundary."""

    before: Result
    after: Result
    runs_before: Runs | None = None
    runs_after: Runs | None = None
    # Set where only a direct comparison of the two runs tells them apart.
    distance: Distance | None = None

    @property
    def cost(self) -> Cost | None:
        return self.distance.cost if self.distance else None

    @property
    def is_less_wrong(self) -> bool:
        """Whether a failure remains, with each quantity clearly nearer to the reference."""
        before, after = self.before.check.errors, self.after.check.errors
        fell = (error <= CLEARLY_LESS * before.get(name, 0.0) for name, error in after.items())
        return bool(after) and all(fell)

    @property
    def kind(self) -> Kind:
        if self.is_less_wrong:
            return "fix"
        if self.distance and self.distance.right_side:
            return "fix" if self.distance.right_side == "new" else "regression"
        is_traced = self.distance and self.distance.divergence
        if is_traced or self.before.failed == self.after.failed:
            return "change"
        if DIVERGED in (self.before.signature, self.after.signature):
            return "change"
        return "regression" if self.after.failed else "fix"

    @property
    def has_a_right_side(self) -> bool:
        """Whether a reference, a rule or an exit code says which result is the better."""
        if self.distance and self.distance.right_side:
            return True
        signatures = {self.before.signature, self.after.signature}
        return self.kind != "change" and signatures.isdisjoint(UNLIKE_THE_BASELINE)


class Commit(Model):
    hash: str
    title: Text
    link: Text | None = None
    pull_request: Text | None = None
    # Whether the result changed by losing it: only the older release's branch has the commit.
    dropped: bool = False


class ChangedFunction(Model):
    """A function that the job ran, and whose source differs between two releases."""

    file: Text
    # As in "Class.method".
    function: Text
    diff: Text


class Choice(Model):
    """One of two releases, where nothing says which of them is right."""

    version: Text
    # The summary of each known bug that it has and the other lacks, by the bug's id.
    known_bugs: dict[str, str] = {}


def _title(finding: dict[str, Any]) -> str:
    """Return the title of the first change's failure, from a finding's earlier fields."""
    if not finding.get("changes"):
        return ""
    change: Change = finding["changes"][0]
    if change.cost:
        return f"A change of the {change.cost.measure} of a job, to {change.cost.ratio:.2f} times"
    failure = change.before if finding.get("kind") == "fix" else change.after
    return clean(failure.title(finding.get("cases", [])))


class Finding(Model):
    """A confirmed change, which follows a package, a config key, a variable or a commit."""

    axis: Literal["package", "key", "variable", "commit"] = "package"
    # The package, the dotted key, the variable, or the full hash of the user's commit.
    name: Text = Field(
        validation_alias=AliasChoices("name", "package"), serialization_alias="package"
    )
    kind: Kind
    # A key's two values, a commit's title, or a remark on a package's releases.
    detail: Text = ""
    cases: list[Text] = []
    changes: list[Change] = []
    # What goes wrong, in words that need no knowledge of the checks.
    title: Text = Field(default_factory=_title)
    # The releases or commits just before it that could not be tested, and so are suspects too.
    untested: list[Text] = []
    # The other changes without which this one does not show.
    together_with: list[Text] = []

    # The rest is for a package. These are its two versions.
    before: Text = ""
    after: Text = ""
    yanked: list[Text] = []
    # With --commits: the commits that may have made the change, and the hash if there is only one.
    commit: str | None = None
    suspects: list[Commit] = []
    # The main packages that were the same before and after, and those that had to change too.
    held: list[Text] = []
    moved_with: list[Text] = []
    reproduce: Text = ""
    # The requirement that avoids the release which is wrong. Where neither is known to be, both.
    constraint: Text | None = None
    choices: list[Choice] = []
    # With --trace or --cost: the likeliest cause first.
    changed_code: list[ChangedFunction] = []
    # Python and every package, on the two stacks that confirmed it.
    stack_before: dict[str, Text] = {}
    stack_after: dict[str, Text] = {}
    hardware: Text = ""
    issue_file: str | None = None
    # The name of the file that shows it without driftbisect, if there is one.
    script: str | None = None
    script_text: str = Field(default="", exclude=True)

    @property
    def has_a_right_side(self) -> bool:
        return all(change.has_a_right_side for change in self.changes)

    @property
    def costs(self) -> list[Cost]:
        return [change.cost for change in self.changes if change.cost]


def by_kind(changes: Iterable[Change]) -> list[list[Change]]:
    """Group the changes that can be one finding: those that one word describes."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.kind, bool(change.cost), change.is_less_wrong].append(change)
    return list(groups.values())
