"""Runs one package's new releases in order, and updates the watch's state with what they show."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime

from packaging.version import Version

from driftbisect import known_bugs
from driftbisect.investigation.axes.releases import cases_using, probe_ends
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.known_bugs import KnownFailure
from driftbisect.model.release import Release
from driftbisect.model.report import Results
from driftbisect.model.stack import Stack
from driftbisect.packages.index import Index
from driftbisect.probes.baseline import Baseline
from driftbisect.probes.calibration import calibrate, uses_metrics
from driftbisect.probes.prober import Prober
from driftbisect.stacks.builder import StackBuilder
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import count, some
from driftbisect.watch import regressions
from driftbisect.watch.state import State, Watched
from driftbisect.workloads.base import requirements


class Watcher:
    def __init__(
        self,
        stacks: StackBuilder,
        prober: Prober,
        known: Sequence[KnownFailure],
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
            self._record_passes(newest, results)
            self._watched.inherited = {c: r.signature for c, r in results.items() if r.failed}
            self._watched.seen = [str(release.version) for release in self._releases]
            self._state.packages[self._package] = self._watched
            self._note(
                f"{self._package}: {newest.version} is the baseline, with "
                f"{count(len(self._watched.inherited), 'failing case')}."
            )

    def _examine(self, release: Release) -> bool:
        """Run the release, and bisect what got worse. Return whether that gave a full answer."""
        tried = self._try(release)
        if not tried:
            return False
        stack, results = tried

        def run_again(cases: list[str]) -> Results:
            return self._run(release, stack, cases, turn=2)

        for fixed in regressions.update(self._state, stack, self._device, results, run_again):
            self._note(f"The regression in {fixed.name} is gone in {fixed.fixed_in}.")
        worse = [
            case
            for case, result in results.items()
            if result.failed
            and not result.known
            and self._watched.inherited.get(case) != result.signature
            and not regressions.explains(self._state, stack, self._device, result)
        ]
        if lost := [c for c, r in results.items() if not r.state and c in self._watched.passed]:
            self._note(f"Lost coverage at {release}: {some(lost)}")

        found = Answer()
        for base, cases in self._by_base(release, worse).items():
            self._bisect(found, base, release, stack, {case: results[case] for case in cases})
        for finding, pair in zip(found.findings, found.pairs, strict=True):
            self._answer.add(finding, pair)
            regressions.record(self._state, finding, stack, self._device, results)
        self._record_passes(release, results)
        if found.doubts:
            self.unanswered[release] = "\n".join(found.doubts)
        return not found.doubts

    def _by_base(self, release: Release, cases: list[str]) -> dict[Release, list[str]]:
        """Group the cases by the release to compare with: the last one at which each passed.

        For a backport, or a case that never passed, that is the release just below.
        """
        earlier = [other for other in self._releases if other.version < release.version]
        if not earlier:
            return {}
        by_version = {str(other.version): other for other in earlier}
        groups = defaultdict(list)
        for case in cases:
            groups[by_version.get(self._watched.passed.get(case, ""), earlier[-1])].append(case)
        return groups

    def _bisect(
        self, answer: Answer, base: Release, release: Release, own_stack: Stack, now: Results
    ) -> None:
        """Explain the failures that the release has `now`, on the stack of its own date."""
        cases, releases = list(now), self._stacks.index.between(base, release)
        try:
            probed = probe_ends(self._stacks, self._prober, releases, cases)
        except Unbuildable:
            probed = None
        if not probed or probed.ends_that_install() < 2:
            answer.doubts.append(f"{release.pin} fails, and cannot be compared with {base.pin}.")
            return
        axis, narrowing = probed.axis, probed.narrowing
        search = ReleaseSearch(self._stacks, answer)
        search.narrow(axis, narrowing, cases)

        # If both releases pass on one stack, another package explains what the watch saw.
        first, last = (narrowing.results(end, cases) for end in (base, release))
        agreed = [case for case in cases if first[case].state == last[case].state]
        if passing := [case for case in agreed if not last[case].failed]:
            stacks = axis.stack(release), own_stack
            search.blame_other_package(narrowing, release, stacks, passing)

        # So does it if the base release fails on this stack, and still passes on its own.
        failing = [case for case in cases if last[case].failed and first[case].outcome != "pass"]
        once_good = [c for c in failing if self._watched.passed.get(c) == str(base.version)]
        if once_good and (tried := self._try(base, once_good)):
            base_stack, results = tried
            if still_good := [case for case in once_good if results[case].state == "pass"]:
                search.blame_other_package(
                    narrowing, base, (base_stack, axis.stack(base)), still_good
                )
            failing = [case for case in failing if case not in still_good]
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
            if any(result.state for result in results.values()):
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
        known_bugs.mark(list(results.values()), self._known, stack, self._device)
        return results

    def _baseline(self, release: Release) -> Baseline | None:
        """Metrics are compared with those of the release that a bisect would start from."""
        bases = list(self._by_base(release, self._cases))
        if not (uses_metrics(self._prober.workload) and self._watched.seen and bases):
            return None
        variant = self._stacks.variant(self._stack(bases[0]), [bases[0].pin])
        return calibrate(self._prober, str(bases[0]), variant)

    def _record_passes(self, release: Release, results: Results) -> None:
        for case, result in results.items():
            highest = Version(self._watched.passed.get(case, "0"))
            if result.outcome == "pass" and release.version >= highest:
                self._watched.passed[case] = str(release.version)
                self._watched.inherited.pop(case, None)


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
