"""Says what to do about a finding. A pin is advised only where the side to avoid is known."""

from packaging.version import InvalidVersion, Version

from driftbisect.known_bugs import bug_list
from driftbisect.model.finding import Choice, Finding


def constraint(finding: Finding, requirement: str, stays_before: bool) -> str | None:
    """Return the requirement, if the release that it keeps is the right one and breaks no rule."""
    is_right = finding.kind == ("regression" if stays_before else "fix")
    kept = [change.before if stays_before else change.after for change in finding.changes]
    is_sound = not any(result.violations for result in kept)
    return requirement if finding.has_a_right_side and is_right and is_sound else None


def choices(finding: Finding) -> list[Choice]:
    """Return both releases with their known bugs, unless one of them is known to be right."""
    has_two_faults = any(c.before.violations and c.after.failed for c in finding.changes)
    if finding.has_a_right_side and not has_two_faults:
        return []
    versions = finding.before, finding.after
    bugs = [_known_bugs(finding.name, version) for version in versions]
    return [
        Choice(version=version, known_bugs={n: text for n, text in own.items() if n not in others})
        for version, own, others in zip(versions, bugs, reversed(bugs), strict=True)
    ]


def _known_bugs(package: str, version: str) -> dict[str, str]:
    try:
        release = Version(version)
    except InvalidVersion:  # such as a commit
        return {}
    bugs = bug_list.load().of(package).items()
    return {name: bug.summary for name, bug in bugs if bug.status(release) == "bad"}
