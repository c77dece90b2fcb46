"""Takes one package's unseen releases in turn, and keeps the state true to what they compute."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime

from packaging.version import Version

from ..calibration import calibrate
from ..config import KnownFailure
from ..ends import cases_using, suspect_for
from ..index import Release
from ..investigation import Investigation
from ..lab import Lab, Results
from ..stacks import Stack
from ..text import count, some
from ..trial import overlaid_of, stack_for, trial
from ..work import Work, requirements
from . import regressions
from .state import State, Watched


class Watcher:
    def __init__(
        self,
        lab: Lab,
        work: Work,
        known: Sequence[KnownFailure],
        state: State,
        releases: list[Release],
    ) -> None:
        self.lab, self.work, self.known = lab, work, known
        self.state, self.releases, self.package = state, releases, releases[0].package
        self.watched = state.packages.get(self.package, Watched())
        self.cases = cases_using(lab, work, releases[-1])
        self.needs = requirements(work, self.cases)
        # Why a release has no answer yet, by release. It stays unseen.
        self.open: dict[Release, str] = {}

    def catch_up(self, save: Callable[[], None]) -> None:
        if self.package not in self.state.packages:
            self._set_baseline()
            save()
            return
        unseen = [r for r in self.releases if str(r.version) not in self.watched.seen]
        if not unseen:
            self.lab.report.note(f"{self.package}: no new release.")
        for release in unseen:
            if self._examine(release):
                for passed_over in self.open:
                    self.lab.report.note(f"{passed_over.pin} gave no answer, and is passed over.")
                self.watched.seen += [str(done.version) for done in [*self.open, release]]
                self.open.clear()
            save()

    def _set_baseline(self) -> None:
        newest = [r for r in self.releases if not r.yanked or len(self.releases) == 1][-1]
        if tried := self._try(newest):
            _, results = tried
            self._record_passes(newest, results)
            self.watched.inherited = {c: r.signature for c, r in results.items() if r.failed}
            self.watched.seen = [str(release.version) for release in self.releases]
            self.state.packages[self.package] = self.watched
            self.lab.report.note(
                f"{self.package}: {newest.version} is the baseline, with "
                f"{count(len(self.watched.inherited), 'failing case')}."
            )

    def _examine(self, release: Release) -> bool:
        tried = self._try(release)
        if not tried:
            return False
        stack, results = tried
        device = self.work.hardware.device

        def again(cases: list[str]) -> Results:
            return self._run(release, stack, cases, turn=2)

        for fixed in regressions.update(self.state, stack, device, results, again):
            self.lab.report.note(f"The regression in {fixed.name} is gone in {fixed.fixed_in}.")
        worse = [
            case
            for case, result in results.items()
            if result.failed
            and not result.known
            and self.watched.inherited.get(case) != result.signature
            and not regressions.explains(self.state, stack, device, result)
        ]
        if lost := [c for c, r in results.items() if not r.state and c in self.watched.passed]:
            self.lab.report.note(f"Lost coverage at {release}: {some(lost)}")

        investigation, start = Investigation(self.lab, self.work), len(self.lab.report.findings)
        for base, cases in self._by_base(release, worse).items():
            self._bisect(investigation, base, release, stack, {c: results[c] for c in cases})
        for finding in self.lab.report.findings[start:]:
            regressions.record(self.state, finding, stack, device, results)
        self._record_passes(release, results)
        if investigation.doubts:
            self.open[release] = "\n".join(investigation.doubts)
        return not investigation.doubts

    def _by_base(self, release: Release, cases: list[str]) -> dict[Release, list[str]]:
        """The last release at which each case passed. For a backport, or a case that never
        passed, the release just below."""
        earlier = [other for other in self.releases if other.version < release.version]
        by_version = {str(other.version): other for other in earlier}
        groups = defaultdict(list)
        for case in cases if earlier else []:
            groups[by_version.get(self.watched.passed.get(case, ""), earlier[-1])].append(case)
        return groups

    def _bisect(
        self,
        investigation: Investigation,
        base: Release,
        release: Release,
        own: Stack,
        now: Results,
    ) -> None:
        cases, releases = list(now), self.lab.index.between(base, release)
        suspect = suspect_for(investigation, releases, self.needs, cases)
        first, last = (investigation.probe(suspect, end, cases) for end in (base, release))
        if not first or not last:
            investigation.doubts.append(
                f"{release.pin} fails, and cannot be compared with {base.pin}."
            )
            return
        investigation.narrow(suspect, cases)
        first, last = (investigation.probe(suspect, end, cases) for end in (base, release))

        # Ends that agree on one stack leave the other packages to explain what the watch saw.
        agreed = [case for case in cases if first[case].state == last[case].state]
        if passing := [case for case in agreed if not last[case].failed]:
            investigation.follow(release, suspect.stack(release), own, passing)
        failing = [case for case in cases if last[case].failed and first[case].state != "pass"]
        once_good = [case for case in failing if self.watched.passed.get(case) == str(base.version)]
        if once_good and (tried := self._try(base, once_good)):
            if still_good := [case for case in once_good if tried[1][case].state == "pass"]:
                investigation.follow(base, tried[0], suspect.stack(base), still_good)
            failing = [case for case in failing if case not in still_good]
        if failing:
            self.watched.inherited |= {case: now[case].signature for case in failing}
            self.lab.report.note(
                f"Failing at {release.pin}, and not passing at {base.pin} either: {some(failing)}"
            )

    def _try(
        self, release: Release, cases: list[str] | None = None
    ) -> tuple[Stack, Results] | None:
        """On the stack of the release's own day."""
        with self.lab.stepping_around(str(release)):
            self._calibrate(release)
            stack = stack_for(self.lab, [release.pin], self.needs)
            results = self._run(release, stack, cases or self.cases)
            if any(result.state for result in results.values()):
                return stack, results
        if not cases:
            self.open[release] = f"{release} could not be tested. The next run tries it again."
        return None

    def _calibrate(self, release: Release) -> None:
        """Metrics are compared with the release that a bisect would start from."""
        self.lab.baseline = None
        if self.lab.options.metrics and self.watched.seen:
            for base in self._by_base(release, self.cases):
                stack = stack_for(self.lab, [base.pin], self.needs)
                overlaid = overlaid_of(self.lab, stack, [base.pin])
                calibrate(self.lab, self.work, str(base), stack, overlaid)

    def _run(self, release: Release, stack: Stack, cases: list[str], turn: int = 1) -> Results:
        name, pins = str(release), [release.pin]
        return trial(self.lab, name, stack, self.work, cases, pins, self.known, turn)

    def _record_passes(self, release: Release, results: Results) -> None:
        for case, result in results.items():
            highest = Version(self.watched.passed.get(case, "0"))
            if result.outcome == "pass" and release.version >= highest:
                self.watched.passed[case] = str(release.version)
                self.watched.inherited.pop(case, None)


def published(lab: Lab, package: str, as_of: datetime | None) -> list[Release]:
    return [
        release
        for release in lab.index.releases(package, current=True)
        if not release.version.is_prerelease
        and not (as_of and release.uploaded and release.uploaded >= as_of)
    ]
