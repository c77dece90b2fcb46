"""The `blame` command: finds which package of two stacks causes a change, and then its release."""

from pathlib import Path

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.blame_config import blame_config
from driftbisect.commands.stack_arguments import read_stacks
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.packages import PackageAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.ends import note_limits, record_costs, require_comparable, to_blame
from driftbisect.investigation.extras import add_extras
from driftbisect.investigation.options import SearchOptions
from driftbisect.investigation.package_search import PackageSearch
from driftbisect.model.stack import changes, pythons_of
from driftbisect.probes.calibration import calibrate
from driftbisect.stacks.partial_upgrades import Upgraded, changed_packages
from driftbisect.util.errors import UsageError
from driftbisect.util.text import count
from driftbisect.workloads import config_pair
from driftbisect.workloads.base import requirements

_ADVICE = (
    "The cause may lie in Python, the driver, the code or the data, or in a case that was not run."
)


@click.command()
@click.argument("good")
@click.argument("bad")
@flags.DRY_RUN
@flags.run_options(SearchOptions)
def blame(good: str, bad: str, dry_run: bool, options: Options) -> int:
    """Find the package and the release, or the config key, behind a change.

    GOOD and BAD are stacks: requirements or lock files, environments, dates, or files at a git
    revision, as in: blame main:uv.lock uv.lock

    They may also be two JSON, YAML or .env files, as in: blame good.json bad.json
    """
    if good == bad:
        raise UsageError(f"GOOD and BAD are both {good}, so nothing can be blamed.")
    sources = read_stacks(good, bad, options)
    files = [source.origin for source in sources if isinstance(source.origin, Path)]
    if len(files) == 2 and any(map(config_pair.kind_of, filter(Path.is_file, files))):
        return blame_config((good, bad), (files[0], files[1]), dry_run, options)
    workload = options.workload(matrix_file.load(options.checks.matrix_file))

    with (
        lifecycle.reporting("blame", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        report, cases = recorder.report, list(workload.cases)
        stacks, prober = lifecycle.services(options, workload, recorder, files)
        report.title = f"{good} -> {bad}"
        pair = stacks.pair_from(sources, requirements(workload))
        changed = changed_packages(pair)
        if not changed:
            raise UsageError(f"{good} and {bad} give the same stack, so nothing can be blamed.")
        machine = f"{pythons_of(pair)}, {workload.hardware}"
        report.setting = f"{count(len(changed), 'package')} changed   {machine}"
        if dry_run:
            forecast.of_blame(stacks, prober, {good: pair[0], bad: pair[1]}, changes(*pair))
            return 0

        axis = PackageAxis.between(pair, (good, bad), prober.environments)
        older = axis.variant(Upgraded())
        bisector = Bisector(axis, prober, calibrate(prober, good, older))
        cases = prober.discover(older, cases)
        require_comparable(bisector, axis.ends, cases)
        answer.doubts += record_costs(bisector, axis.ends, cases)
        PackageSearch(stacks, axis, bisector, answer).explain(to_blame(bisector, axis.ends, cases))
        if not answer.doubts:
            note_limits(bisector, axis.ends, cases, _ADVICE)
        CommitSearch(options.search, stacks.resolver, answer).name_commits()
        add_extras(answer)
    return 0
