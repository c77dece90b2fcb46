"""The `bisect` command: finds the releases of a package at which results change."""

import contextlib

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.bisect_project import bisect_project
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.releases import (
    ReleaseAxis,
    cases_using,
    probe_ends,
    releases_between,
)
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.ends import note_limits, record_costs, require_comparable
from driftbisect.investigation.extras import add_extras
from driftbisect.investigation.options import SearchOptions
from driftbisect.investigation.release_search import ReleaseSearch
from driftbisect.machine.hardware import Hardware
from driftbisect.model import parsing
from driftbisect.model.report import Report
from driftbisect.util.errors import Unbuildable


def package_or_project(typed: str) -> str:
    return typed if typed == "." else parsing.package(typed)


@click.command()
@click.argument("package", type=package_or_project)
@click.argument("a")
@click.argument("b")
@flags.DRY_RUN
@flags.run_options(SearchOptions)
def bisect(package: str, a: str, b: str, dry_run: bool, options: Options) -> int:
    """Find the releases of a package at which results change.

    A and B are two versions of PACKAGE, or `latest`, as in: bisect deepspeed 0.12.4 0.14.1

    With . for PACKAGE, they are commits of this repository, as in: bisect . v1.0 main --run CMD
    """
    if package == ".":
        return bisect_project((a, b), dry_run, options)
    workload = options.workload(matrix_file.load(options.checks.matrix_file))
    with (
        lifecycle.reporting("bisect", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        stacks, prober = lifecycle.services(options, workload, recorder)
        releases = releases_between(stacks, package, a, b)
        first, last = ends = releases[0], releases[-1]
        recorder.report.title = f"{first} -> {last.version}"
        cases = cases_using(stacks, workload, last)
        if dry_run:
            forecast.of_range(stacks, prober, releases, cases, every=False)
            return 0

        probed = probe_ends(stacks, prober, releases, cases)
        axis, bisector, cases = probed.axis, probed.bisector, probed.cases
        require_comparable(bisector, ends, cases)
        answer.doubts += record_costs(bisector, ends, cases)
        try:
            ReleaseSearch(stacks, answer).narrow(axis, bisector, cases)
        finally:
            recorder.report.setting = describe_range(recorder.report, axis, workload.hardware)

        if not answer.doubts:
            advice = (
                "That says nothing about the releases between them, where a bug may come and go, "
                f"or about other packages. For those, try `scan {first} {last.version}` "
                "and `blame`."
            )
            note_limits(bisector, ends, cases, advice)
        for finding in answer.findings:
            if finding.untested and options.stack.wheelhouse:
                recorder.note(
                    f"To narrow it further, prefetch and bisect {finding.name} {finding.before} "
                    f"{finding.after}."
                )
        CommitSearch(options.search, stacks.resolver, answer).name_commits(package)
        add_extras(answer)
    return 0


def describe_range(report: Report, axis: ReleaseAxis, hardware: Hardware) -> str:
    """Say in one line how many releases were probed, and which other packages were held."""
    package = axis.releases[0].package
    probed = {probe.versions[package] for probe in report.probes if package in probe.versions}
    held = []
    with contextlib.suppress(Unbuildable):
        first, last = axis.stack(axis.releases[0]), axis.stack(axis.releases[-1])
        held = [pin for pin in last.main_pins.values() if pin in first.main_pins.values()]
        held.append(f"Python {' and '.join(dict.fromkeys([first.python, last.python]))}")
    stack = ", ".join([*held, str(hardware)]).replace("==", " ")
    return f"{len(axis.releases)} releases, {len(probed)} probed   {stack}"
