"""Runs the workload on two stacks, says how they differ, and blames each difference."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from driftbisect.investigation import advice, package_coverage
from driftbisect.investigation.accepted import AcceptedChange, reason_for
from driftbisect.investigation.axes.packages import PackageAxis, overlay_for
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.computing import Packages
from driftbisect.investigation.ends import nothing_judged, record_costs, require_comparable
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.package_search import PackageSearch
from driftbisect.investigation.verdict import Basis, verdict
from driftbisect.model import cost
from driftbisect.model.finding import Change, Finding
from driftbisect.model.judgement import Different, Distance, Judgement, NotJudged, Same
from driftbisect.model.report import CaseNotJudged, Difference, DifferenceKind, Verdict
from driftbisect.model.result import Result
from driftbisect.model.stack import Pair
from driftbisect.model.variant import Variant
from driftbisect.probes.baseline import OTHER_WEIGHTS
from driftbisect.probes.calibration import calibrate, needs_baseline
from driftbisect.probes.prober import Prober
from driftbisect.search.bisection import Boundary
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.util.errors import Error
from driftbisect.util.text import count, some
from driftbisect.workloads.changes import Changes
from driftbisect.workloads.command import miniature
from driftbisect.workloads.command.exit_status import CASE as JOB

OLD, NEW = ENDS = 0, 1


@dataclass(frozen=True)
class _TwoStacks:
    """An axis with two points. Unlike the package axis, it installs nothing until it must."""

    pair: Pair
    names: tuple[str, str]
    # On each stack, the packages of which results must say whether they ran.
    watched: tuple[frozenset[str], frozenset[str]]

    def variant(self, end: int) -> Variant:
        return Variant(self.pair[end], overlay_for(self.pair), watched=self.watched[end])

    def label(self, end: int) -> str:
        return self.names[end]


class Comparison:
    def __init__(
        self,
        prober: Prober,
        pair: Pair,
        names: tuple[str, str],
        title: str,
        waived: Collection[str] = (),
    ) -> None:
        """Run both stacks for the verdict called `title`. No case need run `waived` packages."""
        watched = package_coverage.to_watch(pair, alike=needs_baseline(prober.workload))
        self._axis, self._title = _TwoStacks(pair, names, watched), title
        self._note = prober.recorder.note
        old = self._axis.variant(OLD)
        self.bisector = Bisector(self._axis, prober, calibrate(prober, names[OLD], old))
        self._cases = prober.discover(old, prober.workload.for_changes(self._changes()))
        require_comparable(self.bisector, ENDS, self._cases)
        # Why the upgrade cannot be called safe, although no difference is confirmed.
        self.doubts = record_costs(self.bisector, ENDS, self._cases)
        self.differences = self._confirmed_differences()

        differing = {difference.case for difference in self.differences}
        self.not_judged = [
            CaseNotJudged(case=case, reason=judgement.reason, comparison=title)
            for case in self._cases
            if case not in differing and isinstance(judgement := self._compare(case), NotJudged)
        ]
        # The two results of each case that is the same on both stacks, or differs.
        self.judged = [
            (old, new)
            for old, new in self._results()
            if not isinstance(self._compare(new.case), NotJudged)
        ]
        left_out = package_coverage.left_out_with_others(pair, waived, prober.environments)
        installed = [*self._installed(), *left_out]
        self.coverage = package_coverage.of(pair, installed, self.judged, waived, title)
        self._note_what_is_the_same()
        for before, after in self._results():
            if after.extent and after.extent != before.extent:
                self._note(f"On {names[NEW]}: {after.extent}")

    def verdict(self, findings: Sequence[Finding] = ()) -> Verdict:
        """Return the answer, or raise an error if there is none."""
        if not any(difference.blocks for difference in self.differences):
            if self.doubts:
                raise Error("\n".join(self.doubts))
            if not self.judged:
                raise nothing_judged(self.bisector, ENDS, self._cases)
        workload = self.bisector.prober.workload
        hardware = workload.hardware
        device = "the CPU" if hardware.device == "cpu" else str(hardware)
        not_judged = {entry.case for entry in self.not_judged}
        crashing = sum(new.failed and new.case in not_judged for _, new in self._results())
        job = workload.job
        basis = Basis(len(self.judged), device, JOB in self._cases, crashing, job.tiny, job.cost)
        untested = [entry.package for entry in self.coverage if entry.untested]
        return verdict(self._title, basis, self.differences, untested, findings)

    def blame(self, stacks: StackBuilder, differences: list[Difference], answer: Answer) -> None:
        """Find the package and the release behind each difference, but a skip or a saving."""
        is_a_saving = {d.case: d.change.cost and d.kind == "better" for d in differences}
        cases = [d.case for d in differences if _ran_on_both(d.change) and not is_a_saving[d.case]]
        if not cases:
            return
        axis = PackageAxis.between(
            self._axis.pair, self._axis.names, self.bisector.prober.environments
        )
        PackageSearch(stacks, axis, self.bisector.along(axis), answer).explain(cases)
        for finding in answer.findings:
            if self._is_downgraded(finding):
                above = f"{finding.name}>={finding.after}"
                finding.constraint = advice.constraint(finding, above, stays_before=False)

    def profile(self, findings: Sequence[Finding]) -> None:
        """Say where each cost has grown, unless a finding does."""
        blamed = {case for finding in findings for case in finding.cases}
        for change in (
            d.change for d in self.differences if d.change.cost and d.case not in blamed
        ):
            self.bisector.judge.costs.say_where(change.before, change.after)

    def may_accept(
        self, difference: Difference, entries: list[AcceptedChange]
    ) -> list[AcceptedChange]:
        """Return the entries that would accept the difference, if blame names their release."""
        return [entry for entry in entries if entry.may_cover(difference.case, self._axis.pair)]

    def accept(self, findings: list[Finding], entries: list[AcceptedChange]) -> None:
        """Mark the differences that the entries accept."""
        for difference in self.differences:
            candidates = self.may_accept(difference, entries)
            if not _ran_on_both(difference.change):
                # Such a case has no finding, so only an entry that names it can accept it.
                difference.accepted = next((e.reason for e in candidates if e.cases), None)
            elif self._is_all_explained(difference.change, findings):
                difference.accepted = reason_for(difference.case, findings, candidates)

    def _is_all_explained(self, whole: Change, findings: list[Finding]) -> bool:
        """Return whether the new stack gives what a blamed release gave, and nothing further."""
        reached = [
            change.before if self._is_downgraded(finding) else change.after
            for finding in findings
            for change in finding.changes
            if change.after.case == whole.after.case
        ]
        judgements = [self.bisector.judge.compare(result, whole.after) for result in reached]
        if whole.cost:
            return Same() in judgements
        return not all(isinstance(judgement, Different) for judgement in judgements)

    def _is_downgraded(self, finding: Finding) -> bool:
        old, new = (stack.version(finding.name) for stack in self._axis.pair)
        return old is not None and new is not None and new < old

    def _changes(self) -> Changes:
        old, new = pair = self._axis.pair
        environments = self.bisector.prober.environments
        return Changes(
            changed_packages(pair),
            frozenset(old.versions.keys() & new.versions.keys()),
            lambda: [environments.get(self._axis.variant(end)) for end in ENDS],
        )

    def _installed(self) -> list[Packages]:
        """Return the new stack's packages. The old one is installed only for those it alone has."""
        old, new = (stack.versions.keys() for stack in self._axis.pair)
        variants = map(self._axis.variant, ENDS if old - new else [NEW])
        return [self.bisector.prober.environments.get(variant).packages() for variant in variants]

    def _compare(self, case: str) -> Judgement:
        return self.bisector.compare(Boundary(case, OLD, NEW, ()))

    def _results(self) -> list[tuple[Result, Result]]:
        old, new = (self.bisector.results(end, self._cases) for end in ENDS)
        return [(old[case], new[case]) for case in self._cases if case in old and case in new]

    def _confirmed_differences(self) -> list[Difference]:
        """Return the cases that differ, once further runs of both stacks have confirmed that."""
        bisector = self.bisector
        bisector.evidence.confirm_agreement(ENDS, self._cases)
        suspected = [case for case in self._cases if isinstance(self._compare(case), Different)]
        settled = bisector.tell_apart(OLD, NEW, suspected)
        self.doubts += map(bisector.doubt, settled.doubtful)
        if missing := sorted(set(self._cases) - {new.case for _, new in self._results()}):
            self.doubts.append(f"One of the stacks gave no result for {some(missing)}.")

        with_a_skip = [self._change_with_a_skip(old, new) for old, new in self._results()]
        return [
            Difference(
                case=c.after.case,
                kind=_kind(c),
                ratio=c.cost.ratio if c.cost else None,
                interval=c.cost.interval if c.cost else None,
                comparison=self._title,
                change=c,
            )
            for c in [*map(bisector.change, settled.confirmed), *filter(None, with_a_skip)]
        ]

    def _change_with_a_skip(self, old: Result, new: Result) -> Change | None:
        """Return how a case differs that either stack skips, if it does."""
        if (old.tested and new.tested) or _was_not_shrunk(new) or new.case in cost.CASES:
            return None
        # A case that no longer runs may hide anything. Nothing excuses one that starts by failing.
        if old.tested != new.tested and new.outcome != "pass":
            return Change(before=old, after=new)
        # Where no reference applies, a case may still have recorded what it computed.
        distance = None if new.case == JOB else self.bisector.baseline.distance(old, new)
        if isinstance(distance, Distance) and distance.ratio > 1:
            return Change(before=old, after=new, distance=distance)
        return None

    def _note_what_is_the_same(self) -> None:
        """Name the cases whose agreement says less than a pass with equal values does."""
        same = [(old, new) for old, new in self.judged if self._compare(new.case) == Same()]
        distance = self.bisector.baseline.distance
        notes = {
            "failed alike on both stacks, which is no fault of this upgrade": [
                new.case for _, new in same if new.failed
            ],
            f"{OTHER_WEIGHTS.reason}, so only their outcomes were compared": [
                new.case for old, new in same if distance(old, new) == OTHER_WEIGHTS
            ],
        }
        for what, cases in notes.items():
            if cases:
                self._note(f"{count(len(cases), 'case')} {what}: {some(cases)}")


def _ran_on_both(change: Change) -> bool:
    return change.before.tested and change.after.tested


def _was_not_shrunk(result: Result) -> bool:
    """Return whether a job could not be shrunk, which says nothing of how it runs at full size."""
    return result.message.startswith(miniature.CANNOT)


def _kind(change: Change) -> DifferenceKind:
    """Only a reference, a rule or an exit code can say which stack is right."""
    if not _ran_on_both(change):
        return "moved" if change.distance else "worse"
    if change.cost and change.kind == "regression":
        return "slower" if change.cost.case == cost.TIME else "larger"
    if not change.has_a_right_side:
        return "moved"
    return "worse" if change.kind == "regression" else "better"
