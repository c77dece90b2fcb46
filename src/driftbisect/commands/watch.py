"""The `watch` command: checks the releases that are new, and bisects what got worse or moved."""

from datetime import datetime
from pathlib import Path

import click
from filelock import FileLock

from driftbisect.commands import flags, lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.releases import UnusedPackage
from driftbisect.known_bugs.expected import Expectations
from driftbisect.model import parsing
from driftbisect.probes.scripts import add_script
from driftbisect.util import paths
from driftbisect.util.errors import Error
from driftbisect.util.files import require_writable
from driftbisect.watch import regressions, state
from driftbisect.watch.notify import Notifier
from driftbisect.watch.watcher import Watcher, published


@click.command()
@click.argument("packages", nargs=-1, type=parsing.package)
@flags.flag(
    "--state FILE",
    "The file that keeps which releases have been seen, and which regressions are open.",
    example="watch.json",
    default=Path("driftbisect-watch.json"),
    read=parsing.file,
    name="file",
    kind=Path,
    see="watch.md",
)
@flags.flag("--as-of DATE", "Ignore later releases.", example="2024-04-17", read=parsing.moment)
@flags.flag("--dry-run", "Print what would be sent, and save no state.", default=False)
@flags.run_options()
def watch(
    packages: tuple[str, ...], file: Path, as_of: datetime | None, dry_run: bool, options: Options
) -> int:
    """Check new releases, and bisect those that change results.

    PACKAGES default to those of the matrix file's [watch] table. Each regression gets a GitHub
    issue if GITHUB_TOKEN and GITHUB_REPOSITORY are set, and a message if SLACK_WEBHOOK_URL or
    TEAMS_WEBHOOK_URL is.
    """
    matrix, notifier = matrix_file.load(options.checks.matrix_file), Notifier.from_environment()
    options, names = options.over(matrix.watch), packages or matrix.watch.packages

    with (
        lifecycle.reporting("watch", options.out) as recorder,
        lifecycle.answering(recorder.report) as answer,
        FileLock(paths.cache() / f"watch-{paths.digest(file.resolve())}.lock"),
    ):
        workload = options.workload(matrix, outputs=(file,))
        stacks, prober = lifecycle.services(options, workload, recorder)
        recorder.report.title = f"watch {', '.join(names)}"
        recorder.report.setting = str(workload.hardware)
        if not dry_run:
            require_writable(file.parent, f"--state {file}")
        current = state.load(file)

        def save() -> None:
            regressions.accept(current, matrix.accepted)
            if not dry_run:
                state.save(current, file)

        def notify() -> None:
            save()
            if dry_run:
                notifier.preview(current)
            else:
                notifier.announce(current, save)

        watchers, known = [], Expectations(matrix.known_failures)
        for name in names:
            releases = published(stacks.index, name, as_of)
            try:
                watcher = Watcher(stacks, prober, known, current, releases, answer)
                watchers.append(watcher)
            except UnusedPackage:
                # The default list is long, and -k may leave some of it unused.
                if packages or not watchers:
                    raise
                recorder.note(f"{name} is not watched, since no selected case uses it.")
        try:
            for watcher in watchers:
                watcher.catch_up(save)
            regressions.note_yanks(current, stacks.index)
        except Error:
            notify()  # what was found before the failure is news all the same
            raise
        notify()
        for found in answer.found:
            add_script(prober, found.finding, found.pair)
        answer.doubts += [reason for watcher in watchers for reason in watcher.unanswered.values()]
    return 0
