"""Sorts the known bugs by what an upgrade does to them: it brings one in, mends it or keeps it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.known_bugs.audit import audited_release, why_unlisted
from driftbisect.known_bugs.bug_list import Bug, BugList, Status
from driftbisect.known_bugs.declared_releases import UNREAD, DeclaredReleases
from driftbisect.model.judgement import NotJudged
from driftbisect.model.stack import exact


@dataclass
class Effect:
    # The ids of the bugs that the new stack has, where the old one was measured not to.
    brought_in: list[str] = field(default_factory=list)
    # Those that the old stack has, and the new one is known not to.
    mended: list[str] = field(default_factory=list)
    # Those that both have.
    kept: list[str] = field(default_factory=list)
    # Those that the new stack has, where the old one was not measured.
    perhaps_new: list[str] = field(default_factory=list)
    # Those that were not measured on the new stack, and that the old one is not known to have.
    unmeasured: list[str] = field(default_factory=list)
    # For each package whose change may bring a bug in, why that is not known.
    not_judged: dict[str, NotJudged] = field(default_factory=dict)


def effect(
    old: DeclaredReleases, new: DeclaredReleases, known: BugList, counts: Callable[[str, Bug], bool]
) -> Effect:
    """`counts` says whether a bug, given with its id, is to be considered at all."""
    found = Effect()
    for name, bug in sorted(known.bugs.items(), key=lambda entry: entry[1].order):
        if not counts(name, bug):
            continue
        before, after = _status(bug, old, known), _status(bug, new, known)
        if before == "bad":
            if after == "bad":
                found.kept.append(name)
            elif after != "unmeasured":
                found.mended.append(name)
        elif after is None or _is_unchanged(bug, old, new):
            continue
        elif (before, after) == ("good", "bad"):
            found.brought_in.append(name)
        elif after == "bad":
            found.perhaps_new.append(name)
            found.not_judged[bug.package] = NotJudged("with bugs not measured on the old stack")
        elif reason := _why_not_judged(bug.package, new, known):
            found.not_judged.setdefault(bug.package, reason)
        elif after == "unmeasured":
            found.unmeasured.append(name)
            reason = NotJudged("on whose release some bugs were not measured")
            found.not_judged.setdefault(bug.package, reason)
    return found


def _status(bug: Bug, stack: DeclaredReleases, known: BugList) -> Status | None:
    """Return the status on which all the stack's Pythons agree, or None if it lacks a package."""
    if bug.package not in stack.packages or not stack.has_the_others_for(bug):
        return None
    releases = list(map(Version, known.releases[bug.package]))

    def of(line: Requirement | NotJudged) -> Status:
        version = audited_release(line, releases) if isinstance(line, Requirement) else None
        if version is None:
            return "unmeasured"
        status = bug.status(version)
        return "unmeasured" if status == "good" and why_unlisted(version, releases) else status

    statuses = set(map(of, stack.packages[bug.package]))
    return statuses.pop() if len(statuses) == 1 else "unmeasured"


def _is_unchanged(bug: Bug, old: DeclaredReleases, new: DeclaredReleases) -> bool:
    lines = new.packages[bug.package]
    is_read = UNREAD.isdisjoint(lines)
    return is_read and lines == old.packages.get(bug.package) and old.has_the_others_for(bug)


def _why_not_judged(package: str, stack: DeclaredReleases, known: BugList) -> NotJudged | None:
    """Say why the stack's release of the package is not one that the list speaks of."""
    releases = list(map(Version, known.releases[package]))
    for line in stack.packages[package]:
        if isinstance(line, NotJudged):
            return line
        if line.url:
            return NotJudged("from a commit or a file")
        version = exact(line)
        if reason := why_unlisted(version, releases) if version else "not pinned":
            return NotJudged(reason)
    return None
