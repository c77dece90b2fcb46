"""The steps of `bisect . GOOD BAD`, which searches the commits of the current repository."""

from dataclasses import replace
from pathlib import Path

from driftbisect.commands import lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.project_commits import LockFiles, ProjectAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.ends import note_limits, record_costs, require_comparable
from driftbisect.investigation.extras import add_extras
from driftbisect.investigation.project_search import ProjectSearch
from driftbisect.model import stack_files
from driftbisect.packages import checkouts, lockfiles, revisions
from driftbisect.packages.lockfiles.declared import split_extras
from driftbisect.packages.own_repository import OwnRepository
from driftbisect.probes.calibration import calibrate
from driftbisect.search.bisection import Boundary
from driftbisect.util.errors import UsageError
from driftbisect.util.text import count, some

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
    unread = _empty_submodules(repository, ends)
    lock_files = _lock_files(repository, bad, options.stack.from_path)
    names = [lock_files(end) for end in ends] if lock_files else []
    files = [repository.checkout(end) / name for end, name in zip(ends, names, strict=False)]
    if lock_files:
        options = replace(options, stack=replace(options.stack, from_path=None))
    workload = options.workload(matrix_file.load(options.checks.matrix_file))

    with (
        lifecycle.reporting("bisect", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        report = recorder.report
        report.title = f"{typed[0]} -> {typed[1]}"
        named = " or ".join(map(str, dict.fromkeys(names)))
        stack = f"each commit's {named}" if lock_files else "one stack for all"
        report.setting = f"{count(between, 'commit')}   {stack}, {workload.hardware}"
        stacks, prober = lifecycle.services(options, workload, recorder, files)
        axis = ProjectAxis(repository, ends, lock_files, stacks)
        if unread:
            recorder.note(f"These submodules are empty, as in your work tree: {some(unread)}")
        if dry_run:
            recorder.note(f"Probes: about {2 + between.bit_length()}, and 6 to confirm the answer.")
            return 0

        bisector = Bisector(axis, prober, calibrate(prober, axis.label(good), axis.variant(good)))
        cases = list(workload.cases)
        require_comparable(bisector, ends, cases)
        answer.doubts += record_costs(bisector, ends, cases)
        bisector.evidence.confirm_agreement(ends, cases)
        differing = [case for case in cases if bisector.differs(Boundary(case, good, bad, ()))]
        for case in differing:
            ProjectSearch(stacks, repository.history, bisector, answer).explain(good, bad, case)
        if not (differing or answer.doubts):
            note_limits(bisector, ends, cases, _ADVICE)
        CommitSearch(options.search, stacks.resolver, answer).name_commits()
        add_extras(answer)
    return 0


def _empty_submodules(repository: OwnRepository, ends: tuple[str, str]) -> list[str]:
    """List the submodules that have never been fetched. Refuse one that moves between the ends."""
    good, bad = map(repository.checkout, ends)
    empty = [path for path in checkouts.submodules(bad) if not any((bad / path).iterdir())]
    moved = checkouts.moved_submodules(good, bad)
    if needed := [str(path) for path in empty if repository.top / path in moved]:
        raise UsageError(
            f"The submodule {some(needed)} moves between these commits, and is empty here. "
            f"{checkouts.SUBMODULE_ADVICE}"
        )
    return list(map(str, empty))


def _lock_files(repository: OwnRepository, bad: str, given: Path | None) -> LockFiles | None:
    """Return what finds each commit's lock file, or None if all commits are to share a stack.

    That is the file of --from, if BAD has it, under the name that it had at the commit. Without
    --from, or before that file was made, it is the nearest that the commit has.
    """

    def nearest(commit: str) -> Path | None:
        folders = [repository.folder, *repository.folder.parents]
        found = [folder / name for folder in folders for name in lockfiles.IN_A_FOLDER]
        return next(
            (file for file in found if (repository.checkout(commit) / file).is_file()), None
        )

    if given and len(parts := stack_files.split(given)) > 1:
        raise UsageError(
            f"`bisect .` takes one file for --from, and not {len(parts)}. Give a requirements "
            "file that includes the others."
        )
    if given is None:
        chosen = nearest(bad)
    elif given.resolve().is_relative_to(repository.top):
        chosen = given.resolve().relative_to(repository.top)
    else:
        return None
    path, extras = split_extras(str(chosen))
    if chosen is None or not (repository.checkout(bad) / path).exists():
        return None

    def at(commit: str) -> Path:
        if given and (repository.checkout(commit) / path).exists():
            return chosen
        renamed = revisions.earlier_name(Path(path), commit, bad)
        file = renamed or nearest(commit) or Path(path)
        has_extras = extras and file.suffix in (".toml", ".lock")
        return Path(f"{file}[{','.join(sorted(extras))}]") if has_extras else file

    return at
