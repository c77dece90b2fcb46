"""Looks a package's releases up in the list of known bugs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.known_bugs.bug_list import Bug, BugList, Status
from driftbisect.model.judgement import NotJudged
from driftbisect.model.stack import exact
from driftbisect.util.text import count, some

# The local part of a version that was built from a checkout, as in 0.18.3+a1b2c3d.
_COMMIT = re.compile(r"git|unknown|[0-9a-f]{7}")


def audited_release(requirement: Requirement, releases: Sequence[Version]) -> Version | None:
    """Return the pinned release, or the newest of the listed `releases` that a range allows."""
    if requirement.url:
        return None
    return exact(requirement) or max(requirement.specifier.filter(releases), default=None)


def why_unlisted(version: Version, releases: Sequence[Version]) -> str | None:
    """Say why the list, which has these releases, can rule no bug out for the version."""
    if Version(version.public) > releases[-1]:
        return f"newer than the list, which ends at {releases[-1]}"
    if Version(version.public) < releases[0]:
        return f"older than the list, which starts at {releases[0]}"
    if version.is_prerelease or _COMMIT.search(version.local or ""):
        return "built between two releases"
    return None


@dataclass(frozen=True)
class Answer:
    # The ids of the bugs that apply.
    bugs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Set unless every other bug was ruled out.
    not_judged: NotJudged | None = None


@dataclass(frozen=True)
class Audit:
    known: BugList
    # Whether a bug counts, given its id: it is not ignored, and it can reach the team's setup.
    counts: Callable[[str, Bug], bool]

    def of(self, package: str, declared: Sequence[Requirement | NotJudged]) -> Answer:
        """Return the bugs that apply, whichever of the declared requirements holds."""
        if not any(self.counts(name, bug) for name, bug in self.known.of(package).items()):
            return Answer()
        requirements = [each for each in declared if isinstance(each, Requirement)]
        unread = next((each for each in declared if isinstance(each, NotJudged)), None)
        if not requirements:
            return Answer(not_judged=unread)
        first, *others = map(self._of_requirement, requirements)
        if not others:
            return replace(first, not_judged=first.not_judged or unread)
        common = [name for name in first.bugs if all(name in other.bugs for other in others)]
        choices = " or ".join(sorted(map(str, requirements)))
        note = (
            f"The stack has {choices}, depending on its Python. Only the bugs that they share are "
            "listed. Choose with --python, or in a .python-version file."
        )
        return Answer(common, [note], NotJudged("whose release depends on the Python"))

    def _of_requirement(self, requirement: Requirement) -> Answer:
        package = requirement.name
        releases = list(map(Version, self.known.releases[package]))
        if requirement.url:
            return Answer(not_judged=NotJudged("from a commit or a file"))
        version = audited_release(requirement, releases)
        if version is None:
            return Answer(not_judged=NotJudged("with no release that the list knows"))
        newest = self._of_release(package, version, releases)
        if exact(requirement):
            return newest

        allowed = requirement.specifier.filter(releases)
        others = {name for release in allowed for name in self._bugs(package, release, "bad")}
        note = (
            f"{requirement} is not pinned. It was audited as {version}, the newest that the "
            f"list knows of. Its other releases have "
            f"{count(len(others - set(newest.bugs)), 'other known bug')}."
        )
        return Answer(newest.bugs, [note, *newest.notes], NotJudged("not pinned"))

    def _of_release(self, package: str, version: Version, releases: list[Version]) -> Answer:
        found = sorted(self._bugs(package, version, "bad"), key=lambda n: self.known.bugs[n].order)
        notes, reason = [], None
        if unmeasured := self._bugs(package, version, "unmeasured"):
            reason = "on whose release some bugs were not measured"
            notes.append(
                f"Not measured on {package} {version}, which may have them too: "
                f"{some(unmeasured, 6)}."
            )
        reason = why_unlisted(version, releases) or reason
        if found:
            notes.append(self._best_release(package, version, releases))
        return Answer(found, notes, NotJudged(reason) if reason else None)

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
        if doubts(best) == doubts(version):
            return f"No other release of {package} has fewer known bugs."
        return (
            f"No release of {package} is known to be free of them all. Counting those not "
            f"measured, {version} has {doubts(version)}, and {best} has the fewest: {doubts(best)}."
        )
