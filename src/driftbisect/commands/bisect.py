"""The `bisect` command: settles what to search, on which stacks, and says what the answer omits."""

from collections.abc import Sequence

from .. import commits, forecast
from ..ends import cases_using, releases_between, setting, suspect_for
from ..index import Release
from ..investigation import Investigation
from ..lab import Lab, Results
from ..limits import note_limits, require_comparable
from ..work import Work, requirements


def bisect(lab: Lab, work: Work, package: str, one: str, other: str) -> int:
    releases = releases_between(lab, package, one, other)
    ends = [releases[0], releases[-1]]
    lab.report.title = f"{ends[0]} -> {ends[1].version}"
    cases = cases_using(lab, work, ends[1])
    if lab.options.dry_run:
        return forecast.of_range(lab, work, releases, cases, every=False)

    investigation = Investigation(lab, work)
    suspect = suspect_for(investigation, releases, requirements(work, cases), cases)

    def at_the_ends() -> dict[str, Results]:
        return {str(end): investigation.probe(suspect, end, cases) for end in ends}

    require_comparable(lab.report, at_the_ends())
    try:
        investigation.narrow(suspect, cases)
    finally:
        lab.report.setting = setting(lab, work, suspect)
    if not investigation.doubts:
        note_limits(lab.report, at_the_ends(), _advice(ends))
    for finding in lab.report.findings if lab.supply.wheelhouse else []:
        if finding.untested:
            lab.report.note(
                f"To narrow it further, prefetch and bisect {finding.package} {finding.before} "
                f"{finding.after}."
            )
    return commits.conclude(investigation, suspect.package)


def _advice(ends: Sequence[Release]) -> str:
    return (
        "That says nothing about the releases between them, where a bug may come and go, or about "
        f"other packages. For those, try `scan {ends[0]} {ends[1].version}` and `blame`."
    )
