"""The `scan` command: every case on every release of a range."""

from .. import commits, forecast
from ..ends import cases_using, releases_between, setting, suspect_for
from ..errors import Error
from ..investigation import Investigation
from ..lab import Lab
from ..model import Grid
from ..search import survey
from ..work import Work, requirements


def scan(lab: Lab, work: Work, package: str, one: str, other: str) -> int:
    releases = releases_between(lab, package, one, other)
    lab.report.title = f"{releases[0]} -> {releases[-1].version}"
    cases = cases_using(lab, work, releases[-1])
    if lab.options.dry_run:
        return forecast.of_range(lab, work, releases, cases, every=True)

    investigation = Investigation(lab, work)
    suspect = suspect_for(investigation, releases, requirements(work, cases), cases)
    investigation.narrow(suspect, cases, survey)
    rows = [investigation.probe(suspect, release, cases) for release in releases]
    lab.report.setting = setting(lab, work, suspect)
    lab.report.grid = Grid(
        releases=[str(release.version) for release in releases],
        outcomes={case: [row[case].outcome if row else None for row in rows] for case in cases},
    )
    if not any(probe.tested for probe in lab.report.probes):
        raise Error("No release could be tested.")
    return commits.conclude(investigation, suspect.package)
