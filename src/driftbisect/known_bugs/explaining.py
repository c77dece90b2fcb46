"""Names the known bugs behind failures."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from packaging.version import InvalidVersion, Version

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Bug, Status, Symptom
from driftbisect.model.finding import Finding
from driftbisect.model.report import Advisory, Report
from driftbisect.model.result import Result


def advisories(report: Report) -> list[Advisory]:
    """Return each bug that is behind some of the report's failures, with those cases."""
    return _advisories((r, probe.versions) for probe in report.probes for r in probe.results)


def advisories_of(finding: Finding) -> list[Advisory]:
    """Return each bug that is behind a failure on the finding's later stack."""
    return _advisories((change.after, finding.stack_after) for change in finding.changes)


def _advisories(results: Iterable[tuple[Result, Mapping[str, str]]]) -> list[Advisory]:
    explained = defaultdict[str, dict[str, None]](dict)
    for result, versions in results:
        for name in bugs_behind(result, versions):
            explained[name][result.case] = None
    return [
        bug_list.load().advisory(name).model_copy(update={"cases": list(cases)})
        for name, cases in explained.items()
    ]


def bugs_behind(result: Result, versions: Mapping[str, str]) -> dict[str, Symptom]:
    """Return the bugs with the failure's case, signature and size that these releases may have."""
    if not result.failed:
        return {}
    # Two bugs can look alike. One that was measured on this release is the likelier.
    for status in ("bad", "unmeasured"):
        listed = symptoms(result, versions, status)
        if found := {name: symptom for name, symptom in listed if symptom.describes(result)}:
            return found
    return {}


def symptoms(
    result: Result, versions: Mapping[str, str], status: Status
) -> list[tuple[str, Symptom]]:
    """Return how the case fails under each bug that has this status on these releases."""
    bugs = bug_list.load().bugs
    listed = _by_case().get(bug_list.listed_id(result), [])
    return [(name, symptom) for name, symptom in listed if _status(bugs[name], versions) == status]


@functools.cache
def _by_case() -> dict[str, list[tuple[str, Symptom]]]:
    by_case = defaultdict(list)
    for name, bug in bug_list.load().bugs.items():
        for symptom in bug.cases:
            by_case[symptom.id].append((name, symptom))
    return by_case


def _status(bug: Bug, versions: Mapping[str, str]) -> Status:
    if bug.package not in versions:
        return "good"
    try:
        return bug.status(Version(versions[bug.package]))
    except InvalidVersion:  # a git commit, which counts as newer than every release
        return "good" if bug.good_after else "unmeasured"
