"""Runs one package's new releases in order, and updates the watch's state with what they show."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime

from packaging.version import Version

from driftbisect.investigation import findings
from driftbisect.investigation.axes.releases import ReleaseRange, cases_using, probe_ends
from driftbisect.investigation.ends import record_costs
from driftbisect.investigation.extras import describe
from driftbisect.investigation.findings import Answer, Found
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.known_bugs.expected import Expectations
from driftbisect.model import cost
from driftbisect.model.failure import same_failure
from driftbisect.model.judgement import Distance
from driftbisect.model.release import Release
from driftbisect.model.result import Result, Results
from driftbisect.model.stack import Stack
from driftbisect.packages.index import Index
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.calibration import calibrate, needs_baseline
from driftbisect.probes.prober import Prober
from driftbisect.search.bisection import Boundary
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import MachineError, Unbuildable, UsageError
from driftbisect.util.text import count, some
from driftbisect.watch import regressions
from driftbisect.watch.state import State, Watched
from driftbisect.workloads.base import all_cases, requirements


class Watcher:
    def __init__(
        self,
        stacks: StackBuilder,
        prober: Prober,
        known: Expectations,
        state: State,
        releases: list[Release],
        answer: Answer,
    ) -> None:
        """`releases` are all that the package has, oldest first. Findings go into `answer`."""
        self._stacks = stacks
        self._prober = prober
        self._note = prober.recorder.note
        self._device = prober.workload.hardware.device
        self._known = known
        self._state = state
        self._releases = releases
        self._answer = answer
        self._package = releases[0].package
        self._watched = state.packages.get(self._package, Watched())
        self._cases = cases_using(stacks, prober.workload, releases[-1])
        # The releases that gave no answer, with the reason. They stay unseen, for the next run.
        self.unanswered: dict[Release, str] = {}

    def catch_up(self, save: Callable[[], None]) -> None:
        """Examine each release that is not yet seen, and `save` the state after each."""
        if self._package not in self._state.packages:
            self._start_watching()
            save()
            return
        unseen = [r for r in self._releases if str(r.version) not in self._watched.seen]
        if not unseen:
            self._note(f"{self._package}: no new release.")
        for release in unseen:
            if self._examine(release):
                for passed_over in self.unanswered:
                    self._note(f"{passed_over.pin} gave no answer, and is passed over.")
                self._watched.seen += [str(done.version) for done in [*self.unanswered, release]]
                self.unanswered.clear()
            save()

    def _start_watching(self) -> None:
        """Record the results of the newest release, and count all earlier ones as seen."""
        newest = [r for r in self._releases if not r.yanked or len(self._releases) == 1][-1]
        if tried := self._try(newest):
            _, results = tried
            if not self._has_evidence(newest, results):
                return
            self._record_passes(newest, results)
            self._watched.steady_since = str(newest.version)
            self._watched.inherited = {c: r.signature for c, r in results.items() if r.failed}
            self._watched.seen = [str(release.version) for release in self._releases]
            self._state.packages[self._package] = self._watched
            self._note(
                f"{self._package}: {newest.version} is the baseline, with "
                f"{count(len(self._watched.inherited), 'failing case')}."
            )

    def _examine(self, release: Release) -> bool:
        """Run the release, and bisect what got worse or moved. Return whether all was answered."""
        tried = self._try(release)
        if not tried:
            return False
        stack, results = tried

        def run_again(cases: list[str]) -> Results:
            return self._run(release, stack, cases, turn=2)

        for fixed in regressions.update(self._state, stack, self._device, results, run_again):
            self._note(f"The regression in {fixed.release} is gone in {fixed.fixed_in}.")
        self._record_skips(release, results)

        found = Answer()
        worse = [case for case, result in results.items() if self._is_new_failure(stack, result)]
        failed_before = {
            *self._watched.inherited,
            *regressions.failing_on(self._state, stack, self._device),
        }
        for base, cases in self._by_base(release, worse, failed_before).items():
            self._bisect(found, base, release, stack, {case: results[case] for case in cases})
        others = [
            case for case, result in results.items() if case not in worse and _has_values(result)
        ]
        self._find_moves(found, release, others)

        for one in found.found:
            self._answer.add(one)
            describe(one)
            regressions.record(self._state, one.finding, stack, self._device, results)
            for case in results.keys() & one.finding.cases:
                self._watched.inherited.pop(case, None)  # from here on, the finding explains it
        self._record_passes(release, results)
        if found.doubts:
            self.unanswered[release] = "\n".join(found.doubts)
            return False
        is_announced = any(
            regressions.explains(self._state, stack, self._device, r) for r in results.values()
        )
        return is_announced or self._has_evidence(release, results)

    def _has_evidence(self, release: Release, results: Results) -> bool:
        """Return whether a change would show. If not, the release is left for the next run."""
        if any(result.can_be_compared for result in results.values()):
            return True
        failure = next(result for result in results.values() if result.failed)
        self.unanswered[release] = (
            f"On {release}, everything fails before there is anything to compare, so nothing is "
            f"watched: {failure.message}"
        )
        return False

    def _is_new_failure(self, stack: Stack, result: Result) -> bool:
        """Return whether the case fails in a way that neither the user nor the watch knows of."""
        return (
            result.failed
            and not result.known
            and not same_failure(result, self._watched.inherited.get(result.case, ""))
            and not regressions.explains(self._state, stack, self._device, result)
        )

    def _previous(self, release: Release) -> Release | None:
        """Return the nearest release below this one that has given an answer."""
        earlier = [other for other in self._releases if other.version < release.version]
        answered = [other for other in earlier if other not in self.unanswered]
        return (answered or earlier)[-1] if earlier else None

    def _by_base(
        self, release: Release, cases: list[str], failed_before: Collection[str] = ()
    ) -> dict[Release, list[str]]:
        """Group the cases by the release to compare with: the last one at which each passed.

        For a backport, and for a case that `failed_before` or never passed, it is the previous one.
        """
        previous = self._previous(release)
        if previous is None:
            return {}
        earlier = {str(r.version): r for r in self._releases if r.version < release.version}
        groups = defaultdict(list)
        for case in cases:
            last_pass = earlier.get(self._watched.passed.get(case, ""), previous)
            groups[previous if case in failed_before else last_pass].append(case)
        return groups

    def _probe_ends(self, base: Release, release: Release, cases: list[str]) -> ReleaseRange | None:
        """Run both releases with the other packages held still, if both can be installed so."""
        releases = self._stacks.index.between(base, release)
        try:
            probed = probe_ends(self._stacks, self._prober, releases, cases)
        except Unbuildable:
            return None
        return probed if probed.ends_that_install() == len(probed.ends) else None

    def _find_moves(self, answer: Answer, release: Release, cases: list[str]) -> None:
        """Compare the release directly with the previous one, in cases that did not get worse."""
        previous = self._previous(release)
        if not (cases and previous):
            return
        probed = self._probe_ends(previous, release, cases)
        if not probed:
            self._note(f"{release.pin} cannot be run beside {previous.pin}, so no move would show.")
            return
        self._note_new_options(probed)
        bisector, stack = probed.bisector, probed.axis.stack(release)
        self._mark_known(bisector.results(release, probed.cases), stack)
        answer.doubts += record_costs(bisector, probed.ends, probed.cases)
        boundaries = [Boundary(case, previous, release, ()) for case in probed.cases]
        changes = [bisector.change(b) for b in boundaries if bisector.differs(b)]
        # A case that loads what the previous release saved can fail only in this comparison.
        news = [c.after.case for c in changes if c.distance or self._is_new_failure(stack, c.after)]
        if news:
            ReleaseSearch(self._stacks, answer).narrow(probed.axis, bisector, news)
        since = self._steady_since(previous)
        is_followed = since.version >= previous.version or self._find_drift(
            answer, since, release, _moved_a_little(probed, news)
        )
        # A backport lies beside the line of releases that is followed.
        if since.version < release.version:
            is_steady = is_followed and not answer.findings
            self._watched.steady_since = str((since if is_steady else release).version)

    def _steady_since(self, previous: Release) -> Release:
        known = (r for r in self._releases if str(r.version) == self._watched.steady_since)
        return next(known, previous)

    def _find_drift(
        self, answer: Answer, since: Release, release: Release, cases: list[str]
    ) -> bool:
        """Compare with an older release, since small steps add up. Return whether that can run."""
        if not cases:
            return True
        probed = self._probe_ends(since, release, cases)
        if not probed:
            self._note(f"{release.pin} cannot be run beside {since.pin}, so no drift would show.")
            return False
        bisector = probed.bisector
        moved = [case for case in cases if bisector.differs(Boundary(case, since, release, ()))]
        settled = bisector.tell_apart(since, release, moved)
        seen = [change for change in map(bisector.change, settled.confirmed) if change.distance]
        pair = bisector.stack(since), bisector.stack(release)
        for finding in findings.between(bisector, self._package, seen, pair, pair):
            finding.kind = finding.kind if finding.costs else "change"
            finding.detail = f"it drifted since {since.version}, in steps too small to count"
            answer.add(Found(finding, pair, bisector))
        return True

    def _note_new_options(self, probed: ReleaseRange) -> None:
        """Name the options that the later end adds. A case can only cover those that it knows."""
        release, variants = probed.ends[1], map(probed.axis.variant, probed.ends)
        try:
            old, new = (self._prober.library_options(v, self._package) for v in variants)
        except MachineError as error:  # the release's results stand without the list
            self._note(f"The options of {release} cannot be listed. {error}")
            return
        if added := sorted(new - old):
            self._note(
                f"{release} adds {count(len(added), 'option')}, which the checks may not cover: "
                f"{', '.join(added)}"
            )

    def _bisect(
        self, answer: Answer, base: Release, release: Release, own_stack: Stack, now: Results
    ) -> None:
        """Explain the failures that the release has `now`, on the stack of its own date."""
        cases = list(now)
        probed = self._probe_ends(base, release, cases)
        if not probed:
            answer.doubts.append(f"{release.pin} fails, and cannot be compared with {base.pin}.")
            return
        axis, bisector = probed.axis, probed.bisector
        search = ReleaseSearch(self._stacks, answer)
        search.narrow(axis, bisector, cases)

        # If the two releases agree on one stack, another package may explain what the watch saw.
        first, last = (bisector.results(end, cases) for end in (base, release))
        state = bisector.judge.state
        agreed = [case for case in cases if state(first[case]) == state(last[case])]
        if elsewhere := [c for c in agreed if not same_failure(last[c], now[c].signature)]:
            stacks = axis.stack(release), own_stack
            search.blame_other_package(bisector, release, stacks, elsewhere)

        # It also does if the base release fails in this way here, but not on its own stack.
        failing = [case for case in agreed if case not in elsewhere]
        if failing and (tried := self._try(base, failing)):
            base_stack, before = tried
            turned = [
                c
                for c in failing
                if before[c].tested and not same_failure(before[c], now[c].signature)
            ]
            if turned:
                search.blame_other_package(bisector, base, (base_stack, axis.stack(base)), turned)
            failing = [case for case in failing if case not in turned]

        failing += [case for case in cases if last[case].failed and not first[case].tested]
        if failing:
            self._watched.inherited |= {case: now[case].signature for case in failing}
            self._note(
                f"Failing at {release.pin}, and not passing at {base.pin} either: {some(failing)}"
            )

    def _try(
        self, release: Release, cases: list[str] | None = None
    ) -> tuple[Stack, Results] | None:
        """Run the release on the stack of its own date. Return None if nothing could be tested."""
        try:
            stack = self._stack(release)
            results = self._run(release, stack, cases or self._cases)
            if any(result.tested for result in results.values()):
                return stack, results
        except Unbuildable as problem:
            self._prober.recorder.add_unbuildable(str(release), str(problem))
        if not cases:
            self.unanswered[release] = (
                f"{release} could not be tested. The next run tries it again."
            )
        return None

    def _stack(self, release: Release) -> Stack:
        needs = requirements(self._prober.workload, self._cases)
        return self._stacks.for_pins([release.pin], needs)

    def _run(self, release: Release, stack: Stack, cases: list[str], turn: int = 1) -> Results:
        variant = self._stacks.variant(stack, [release.pin])
        results = self._prober.repeat(str(release), variant, cases, self._baseline(release), turn)
        self._mark_known(results, stack)
        return results

    def _mark_known(self, results: Results, stack: Stack) -> None:
        ids = all_cases(self._prober.workload)
        self._known.mark(list(results.values()), stack, self._device, ids)

    def _baseline(self, release: Release) -> Baseline | None:
        """Metrics are compared with those of the release that a bisect would start from."""
        bases = list(self._by_base(release, self._cases))
        if not (needs_baseline(self._prober.workload) and self._watched.seen and bases):
            return None
        variant = self._stacks.variant(self._stack(bases[0]), [bases[0].pin])
        return calibrate(self._prober, str(bases[0]), variant)

    def _record_passes(self, release: Release, results: Results) -> None:
        for case, result in results.items():
            highest = Version(self._watched.passed.get(case, "0"))
            if result.outcome == "pass" and release.version >= highest:
                self._watched.passed[case] = str(release.version)
                self._watched.inherited.pop(case, None)

    def _record_skips(self, release: Release, results: Results) -> None:
        """Report, once, the cases that ran at an earlier release and are skipped at this one."""
        if any(release.version < Version(seen) for seen in self._watched.seen):
            return  # a backport may lack what the newer releases have
        skipped = [case for case, result in results.items() if result.outcome == "skip"]
        ran_before = {*self._watched.passed, *self._watched.inherited} - {*self._watched.skipped}
        if lost := [case for case in skipped if case in ran_before]:
            self._answer.doubts.append(
                f"Lost coverage: {count(len(lost), 'case')} ran before, and cannot be run at "
                f"{release} ({results[lost[0]].message}): {some(lost)}"
            )
        self._watched.skipped = skipped


def _has_values(result: Result) -> bool:
    return bool(result.trace or result.metrics.series or result.usage)


def _moved_a_little(probed: ReleaseRange, news: list[str]) -> list[str]:
    """Return the cases whose values are not exactly alike at both ends, and made no `news`."""
    old, new = (probed.bisector.results(end, probed.cases) for end in probed.ends)
    distances = {case: probed.bisector.baseline.distance(old[case], new[case]) for case in new}
    return [
        case
        for case, distance in distances.items()
        if case not in news
        if case in cost.CASES or (isinstance(distance, Distance) and distance.ratio)
    ]


def published(index: Index, package: str, as_of: datetime | None) -> list[Release]:
    """Return the package's releases up to that date, without pre-releases."""
    releases = [
        release
        for release in index.releases(package, current=True)
        if not release.version.is_prerelease
        and not (as_of and release.uploaded and release.uploaded >= as_of)
    ]
    if not releases:
        raise UsageError(f"{package} had no release by then.")
    return releases
