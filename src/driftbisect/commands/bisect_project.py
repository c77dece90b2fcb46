"""The steps of `bisect . GOOD BAD`, which searches the commits of the current repository."""

from dataclasses import replace
from pathlib import Path

from driftbisect.commands import lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.project_commits import ProjectAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.ends import note_limits, require_comparable
from driftbisect.investigation.project_search import ProjectSearch
from driftbisect.packages import lockfiles, revisions
from driftbisect.packages.lockfiles.declared import split_extras
from driftbisect.packages.own_repository import OwnRepository
from driftbisect.probes.calibration import calibrate
from driftbisect.search.bisection import Boundary
from driftbisect.util.errors import UsageError
from driftbisect.util.text import count
from driftbisect.workloads.command.exit_status import CASE

_ADVICE = (
    "Each commit ran in a clean checkout, so the cause may lie in a file that is not committed."
)


def bisect_project(typed: tuple[str, str], dry_run: bool, options: Options) -> int:
    if options.command.run is None:
        raise UsageError("The checks do not run your code, so `bisect .` needs a command to --run.")
    good, bad = ends = revisions.resolve(typed[0]), revisions.resolve(typed[1])
    if good == bad:
        raise UsageError(f"{typed[0]} and {typed[1]} are the same commit.")
    repository = OwnRepository()
    between = revisions.count_between(good, bad)
    lock_file = _lock_file(repository, ends, options.stack.from_path)
    files = [repository.checkout(end) / lock_file for end in ends] if lock_file else []
    if lock_file:
        options = replace(options, stack=replace(options.stack, from_path=None))
    workload = options.workload(matrix_file.load(options.checks.matrix_file))

    with (
        lifecycle.reporting("bisect", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        report = recorder.report
        report.title = f"{typed[0]} -> {typed[1]}"
        stack = f"each commit's {lock_file}" if lock_file else "one stack for all"
        report.setting = f"{count(between, 'commit')}   {stack}, {workload.hardware}"
        stacks, prober = lifecycle.services(options, workload, recorder, files)
        axis = ProjectAxis(repository, ends, lock_file, stacks)
        if dry_run:
            recorder.note(f"Probes: about {2 + between.bit_length()}, and 6 to confirm the answer.")
            return 0

        bisector = Bisector(axis, prober, calibrate(prober, axis.label(good), axis.variant(good)))
        require_comparable(bisector, ends, [CASE])
        bisector.evidence.confirm_agreement(ends, [CASE])
        if bisector.differs(Boundary(CASE, good, bad, ())):
            ProjectSearch(stacks, repository.history, bisector, answer).explain(good, bad, CASE)
        else:
            note_limits(bisector, ends, [CASE], _ADVICE)
        CommitSearch(options.search, stacks.resolver, bisector, answer).name_commits()
    return 0


def _lock_file(repository: OwnRepository, ends: tuple[str, str], given: Path | None) -> Path | None:
    """Return the path from the top of the file that gives each commit its stack, if there is one.

    That is the file of --from if it is committed. Without --from, it is the nearest that BAD has.
    """
    checkout = repository.checkout(ends[1])
    if given is None:
        folders = [repository.folder, *repository.folder.parents]
        found = [folder / name for folder in folders for name in lockfiles.IN_A_FOLDER]
        return next((file for file in found if (checkout / file).is_file()), None)
    if not given.resolve().is_relative_to(repository.top):
        return None
    inside = given.resolve().relative_to(repository.top)
    return inside if (checkout / split_extras(str(inside))[0]).exists() else None
