"""Names the known bugs behind a report's failures."""

from collections import defaultdict

from packaging.version import InvalidVersion, Version

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Bug
from driftbisect.model.report import Advisory, Probe, Report


def advisories(report: Report) -> list[Advisory]:
    """Return each bug with a failure's case, signature and size, if the release may have it."""
    failures = [(p, result) for p in report.probes for result in p.results if result.failed]
    if not failures:
        return []
    known, explained = bug_list.load(), defaultdict[str, dict[str, None]](dict)
    symptoms = defaultdict(list)
    for name, bug in known.bugs.items():
        for symptom in bug.cases:
            symptoms[symptom.id].append((name, symptom))

    for probe, result in failures:
        statuses = {
            name: _status(known.bugs[name], probe)
            for name, symptom in symptoms[result.case]
            if symptom.describes(result)
        }
        # Two bugs can look alike. One that was measured on this release is the likelier.
        wanted = "bad" if "bad" in statuses.values() else "unmeasured"
        for name in [name for name, status in statuses.items() if status == wanted]:
            explained[name][result.case] = None
    return [
        known.advisory(name).model_copy(update={"cases": list(cases)})
        for name, cases in explained.items()
    ]


def _status(bug: Bug, probe: Probe) -> str:
    if bug.package not in probe.versions:
        return "good"
    try:
        return bug.status(Version(probe.versions[bug.package]))
    except InvalidVersion:  # a git commit
        return "unmeasured"
