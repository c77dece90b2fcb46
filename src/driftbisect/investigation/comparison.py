"""Runs the workload on two stacks, says how they differ, and blames each difference."""

from dataclasses import dataclass
from typing import Literal

from driftbisect.investigation.accepted import AcceptedChange, reason_for
from driftbisect.investigation.axes.packages import PackageAxis, overlay_for
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.ends import require_comparable
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.package_search import PackageSearch
from driftbisect.model.finding import Change, Finding
from driftbisect.model.judgement import Distance
from driftbisect.model.report import Difference
from driftbisect.model.result import UNLIKE_THE_BASELINE, Result
from driftbisect.model.stack import Pair
from driftbisect.model.variant import Variant
from driftbisect.probes.calibration import calibrate
from driftbisect.probes.prober import Prober
from driftbisect.search.bisection import Boundary
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import Error
from driftbisect.util.text import count, last_lines, some

OLD, NEW = ENDS = 0, 1


@dataclass(frozen=True)
class _TwoStacks:
    """An axis with two points. Unlike the package axis, it installs nothing until it must."""

    pair: Pair
    names: tuple[str, str]

    def variant(self, end: int) -> Variant:
        return Variant(self.pair[end], overlay_for(self.pair))

    def label(self, end: int) -> str:
        return self.names[end]


class Comparison:
    def __init__(self, prober: Prober, pair: Pair, names: tuple[str, str], title: str) -> None:
        """Run both stacks. The differences will belong to the verdict called `title`."""
        self._axis, self._title, self._note = _TwoStacks(pair, names), title, prober.recorder.note
        old = self._axis.variant(OLD)
        self.bisector = Bisector(self._axis, prober, calibrate(prober, names[OLD], old))
        self._cases = prober.discover(old, list(prober.workload.needs))
        require_comparable(self.bisector, ENDS, self._cases)
        # The differences that further runs did not bear out.
        self.doubts: list[str] = []

    def differences(self) -> list[Difference]:
        """Return the cases that differ, once further runs of both stacks have confirmed that."""
        bisector = self.bisector
        bisector.evidence.confirm_agreement(ENDS, self._cases)
        suspected = [c for c in self._cases if bisector.differs(Boundary(c, OLD, NEW, ()))]
        settled = bisector.tell_apart(OLD, NEW, suspected)
        self.doubts += map(bisector.doubt, settled.doubtful)

        lost = [Change(before=a, after=b) for a, b in self._results() if a.tested and not b.tested]
        found = [
            Difference(case=c.after.case, kind=_kind(c), comparison=self._title, change=c)
            for c in [*map(bisector.change, settled.confirmed), *lost]
        ]
        self._note_the_rest({*suspected, *(change.after.case for change in lost)})
        if not (found or self.doubts or self.compared):
            failure = next(new for _, new in self._results() if new.failed)
            raise Error(
                "Both stacks fail before there is anything to compare, so this says nothing about "
                f"the upgrade: {failure.message}\n{last_lines(failure.log)}"
            )
        return found

    @property
    def compared(self) -> int:
        """The number of cases that pass on both stacks, or whose values could be compared."""
        return sum(
            old.outcome == new.outcome == "pass" or self._has_distance(old, new)
            for old, new in self._results()
        )

    def blame(self, stacks: StackBuilder, differences: list[Difference], answer: Answer) -> None:
        """Find the package and the release behind each difference. A skip is never blamed."""
        cases = [d.case for d in differences if d.change.after.tested]
        if not cases:
            return
        axis = PackageAxis.between(
            self._axis.pair, self._axis.names, self.bisector.prober.environments
        )
        PackageSearch(stacks, axis, self.bisector.along(axis), answer).explain(cases)
        for finding in answer.findings:
            if self._is_downgraded(finding):
                finding.constraint = None
                if finding.kind != "regression":
                    finding.constraint = f"{finding.name}>={finding.after}"

    def may_accept(
        self, difference: Difference, entries: list[AcceptedChange]
    ) -> list[AcceptedChange]:
        """Return the entries that would accept the difference, if blame names their release."""
        return [entry for entry in entries if entry.may_cover(difference.case, self._axis.pair)]

    def accept(
        self, differences: list[Difference], findings: list[Finding], entries: list[AcceptedChange]
    ) -> None:
        """Mark the differences that the entries accept."""
        for difference in differences:
            candidates = self.may_accept(difference, entries)
            if difference.change.after.tested:
                difference.accepted = reason_for(difference.case, findings, candidates)
            else:
                # A lost case has no finding, so only an entry that names it can accept it.
                difference.accepted = next((e.reason for e in candidates if e.cases), None)

    def _is_downgraded(self, finding: Finding) -> bool:
        old, new = (stack.version(finding.name) for stack in self._axis.pair)
        return old is not None and new is not None and new < old

    def _results(self) -> list[tuple[Result, Result]]:
        old, new = (self.bisector.results(end, self._cases) for end in ENDS)
        return [(old[case], new[case]) for case in self._cases]

    def _has_distance(self, old: Result, new: Result) -> bool:
        return isinstance(self.bisector.baseline.distance(old, new), Distance)

    def _note_the_rest(self, differing: set[str]) -> None:
        """Say what else the two stacks have in common, and what could not be compared."""
        rest = [(old, new) for old, new in self._results() if new.case not in differing]

        def note(cases: list[str], what: str) -> None:
            if cases:
                self._note(f"{count(len(cases), 'case')} {what}: {some(cases)}")

        note(
            [new.case for old, new in rest if old.failed and new.failed],
            "failed alike on both stacks, which is no fault of this upgrade",
        )
        note(
            [new.case for old, new in rest if not old.tested and new.failed],
            "failed on the new stack, and could not run on the old one to be compared",
        )
        note(
            [
                new.case
                for old, new in rest
                if old.trace and new.trace and not self._has_distance(old, new)
            ],
            "started from other weights, since parameters were renamed, so only their outcomes "
            "were compared",
        )
        skipped = [new for _, new in rest if not new.tested]
        for reason in dict.fromkeys(result.message for result in skipped):
            note([r.case for r in skipped if r.message == reason], f"skipped on both ({reason})")


def _kind(change: Change) -> Literal["worse", "better", "moved"]:
    """Only a reference or an exit code can say which stack is right. A metric just moves."""
    before, after = change.before, change.after
    if not after.tested:
        return "worse"
    if before.failed == after.failed or after.signature in UNLIKE_THE_BASELINE:
        return "moved"
    return "worse" if after.failed else "better"
