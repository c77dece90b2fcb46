"""Looks one package's requirement up in the list of known bugs."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.known_bugs.bug_list import Bug, BugList, Status
from driftbisect.model.report import Advisory
from driftbisect.model.stack import exact
from driftbisect.util.text import count, some


@dataclass(frozen=True)
class Answer:
    advisories: list[Advisory]
    notes: list[str]
    # False where a bug may be there that the list cannot vouch for or against.
    is_measured: bool


@dataclass(frozen=True)
class Audit:
    known: BugList
    # Whether a bug counts, given its id: it is not ignored, and it can reach the team's setup.
    counts: Callable[[str, Bug], bool]

    def of(self, requirement: Requirement) -> Answer:
        """Return the bugs that apply, and notes on what the list cannot say."""
        package = requirement.name
        releases = list(map(Version, self.known.releases[package]))
        allowed = list(requirement.specifier.filter(releases))
        version, notes = exact(requirement), []
        if requirement.url or not (version or allowed):
            what = "a commit or a file" if requirement.url else "no release that the list knows"
            note = f"Not audited: {requirement} is {what}. Try `driftbisect check`."
            return Answer([], [note], is_measured=False)
        if version is None:
            version = allowed[-1]
            others = {name for v in allowed for name in self._bugs(package, v, "bad")}
            others -= set(self._bugs(package, version, "bad"))
            notes.append(
                f"{requirement} is not pinned. It was audited as {version}, the newest that the "
                f"list knows of. Its other releases have {count(len(others), 'other known bug')}."
            )

        # A crash announces itself, so the bugs that do not come first.
        found = sorted(
            self._bugs(package, version, "bad"), key=lambda n: self.known.bugs[n].crashes
        )
        if Version(version.public) > releases[-1]:
            notes.append(
                f"{package} {version} is newer than the list, which ends at {releases[-1]}."
            )
        elif Version(version.public) < releases[0]:
            notes.append(
                f"{package} {version} is older than the list, which starts at {releases[0]}."
            )
        if unmeasured := self._bugs(package, version, "unmeasured"):
            notes.append(
                f"Not measured on {package} {version}, which may have them too: "
                f"{some(unmeasured, 6)}."
            )
        if found:
            notes.append(self._best_release(package, version, releases))
        is_listed = releases[0] <= Version(version.public) <= releases[-1]
        return Answer(list(map(self.known.advisory, found)), notes, is_listed and not unmeasured)

    def _bugs(self, package: str, version: Version, status: Status) -> list[str]:
        bugs = self.known.of(package).items()
        return [n for n, bug in bugs if bug.status(version) == status and self.counts(n, bug)]

    def _best_release(self, package: str, version: Version, releases: list[Version]) -> str:
        """Name the nearest release with the fewest bugs, counting those that it may have."""
        place = sum(release < version for release in releases)

        def doubts(release: Version) -> int:
            return len(
                self._bugs(package, release, "bad") + self._bugs(package, release, "unmeasured")
            )

        best = min(releases, key=lambda r: (doubts(r), abs(releases.index(r) - place), r < version))
        if not doubts(best):
            return f"The nearest release without a known bug is {package} {best}."
        return (
            f"No release of {package} is known to be free of them all. Counting those not "
            f"measured, {version} has {doubts(version)}, and {best} has the fewest: {doubts(best)}."
        )
