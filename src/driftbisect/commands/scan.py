"""The `scan` command: runs every case on every release of a range."""

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.bisect import describe_range
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.releases import cases_using, probe_ends, releases_between
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.ends import record_costs
from driftbisect.investigation.extras import add_extras
from driftbisect.investigation.options import SearchOptions
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.model.report import Grid
from driftbisect.search.bisection import survey
from driftbisect.util.errors import Error


@click.command()
@flags.PACKAGE
@click.argument("a")
@click.argument("b")
@flags.DRY_RUN
@flags.run_options(SearchOptions)
def scan(package: str, a: str, b: str, dry_run: bool, options: Options) -> int:
    """Run the cases on every release in a range.

    A and B are two versions of PACKAGE. Unlike bisect, this also finds a bug that was introduced
    and fixed again between them.
    """
    workload = options.workload(matrix_file.load(options.checks.matrix_file))
    with (
        lifecycle.reporting("scan", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        report = recorder.report
        stacks, prober = lifecycle.services(options, workload, recorder)
        releases = releases_between(stacks, package, a, b)
        report.title = f"{releases[0]} -> {releases[-1].version}"
        cases = cases_using(stacks, workload, releases[-1])
        if dry_run:
            forecast.of_range(stacks, prober, releases, cases, every=True)
            return 0

        probed = probe_ends(stacks, prober, releases, cases)
        axis, bisector, cases = probed.axis, probed.bisector, probed.cases
        ReleaseSearch(stacks, answer).narrow(axis, bisector, cases, survey)
        answer.doubts += record_costs(bisector, releases, cases)
        rows = [bisector.results(release, cases) for release in releases]
        report.setting = describe_range(report, axis, workload.hardware)
        report.grid = Grid(
            releases=[str(release.version) for release in releases],
            outcomes={case: [row[case].outcome if row else None for row in rows] for case in cases},
        )
        results = [result for row in rows for result in row.values()]
        if not (answer.findings or any(result.can_be_compared for result in results)):
            reason = f": {results[-1].message}" if results else "."
            raise Error(f"No release could be tested{reason}")
        CommitSearch(options.search, stacks.resolver, answer).name_commits(package)
        add_extras(answer)
    return 0
