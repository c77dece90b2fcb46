"""The `watch` command: checks releases not yet seen, and bisects what got worse."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from .. import paths
from ..config import Config
from ..errors import Error, UsageError
from ..lab import Lab
from ..watching import regressions, state
from ..watching.announcer import Announcer
from ..watching.watcher import Watcher, published


def watch(
    lab: Lab,
    config: Config,
    announcer: Announcer,
    packages: Sequence[str],
    file: Path,
    as_of: datetime | None,
    dry_run: bool,
) -> int:
    work = lab.options.work(config, unwatched=[file])
    lab.report.title, lab.report.setting = f"watch {', '.join(packages)}", str(work.hardware)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(paths.cache() / f"watch-{paths.digest(file.resolve())}.lock"):
        current = state.load(file)

        def save() -> None:
            if not dry_run:
                state.save(current, file)

        watchers = []
        for package in packages:
            releases = published(lab, package, as_of)
            if not releases:
                raise UsageError(f"{package} had no release by then.")
            watchers.append(Watcher(lab, work, config.known_failures, current, releases))
        try:
            for watcher in watchers:
                watcher.catch_up(save)
            regressions.note_yanks(current, lab.index)
        except Error:
            # What was found before the failure is news all the same.
            _tell(announcer, current, file, dry_run)
            raise
        _tell(announcer, current, file, dry_run)

    if reasons := [reason for watcher in watchers for reason in watcher.open.values()]:
        raise Error("\n".join(reasons))
    return 0


def _tell(announcer: Announcer, current: state.State, file: Path, dry_run: bool) -> None:
    if dry_run:
        announcer.rehearse(current)
    else:
        state.save(current, file)
        announcer.announce(current, lambda: state.save(current, file))
