"""Changes that the matrix file accepts as intended. Each entry holds for one release alone."""

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version
from pydantic import Field

from driftbisect.model import case_id
from driftbisect.model.finding import Finding
from driftbisect.model.parsing import Expression, Package, ReleaseNumber
from driftbisect.model.stack import Pair
from driftbisect.util.validation import Table


class AcceptedChange(Table):
    package: Package
    # The release that brought the change.
    release: ReleaseNumber
    # The default is every case that the release changes.
    cases: Expression = ""
    reason: str = Field(min_length=1)

    def may_cover(self, case: str, stacks: Pair) -> bool:
        """Return whether the entry is for this case, and only one stack has reached its release."""
        old, new = (stack.version(self.package) for stack in stacks)
        if old is None or new is None:
            return False
        return min(old, new) < Version(self.release) <= max(old, new) and self._selects(case)

    def covers(self, case: str, finding: Finding) -> bool:
        """Return whether the finding blames exactly this release, and nothing beside it."""
        is_release = _same_version(finding.after, self.release)
        alone = not (finding.untested or finding.moved_with)
        return finding.name == self.package and is_release and alone and self._selects(case)

    def _selects(self, case: str) -> bool:
        return bool(case_id.select(self.cases, [case]))


def reason_for(case: str, findings: Iterable[Finding], entries: list[AcceptedChange]) -> str | None:
    """Return why the case's change is accepted, if every finding that explains it is."""
    reasons = [
        next((entry.reason for entry in entries if entry.covers(case, finding)), None)
        for finding in findings
        if case in finding.cases
    ]
    if not reasons or None in reasons:
        return None
    return "; ".join(dict.fromkeys(filter(None, reasons)))


def _same_version(one: str, other: str) -> bool:
    try:
        return Version(one) == Version(other)
    except InvalidVersion:  # a finding may name a commit, or an absent package
        return False
