"""What surrounds each command's steps: it gets its services, and always leaves a report."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.cache import unfinished
from driftbisect.cache.store import Store
from driftbisect.config.options import DEFAULT_OUT, Options
from driftbisect.environments.projects import Project
from driftbisect.environments.venvs import Environments
from driftbisect.environments.wheels import Wheels
from driftbisect.investigation.findings import Answer
from driftbisect.known_bugs import explaining
from driftbisect.model.recorder import Recorder
from driftbisect.model.report import Report
from driftbisect.packages import lockfiles, pythons
from driftbisect.packages.lockfiles.declared import Local
from driftbisect.packages.sources import PackageSources
from driftbisect.probes.prober import Prober
from driftbisect.probes.reproduce import Reproducer
from driftbisect.reports import markdown, output_folder, step_summary, terminal
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.left_out import LeftOut
from driftbisect.stacks.local_packages import installed_with_every_stack, own_projects
from driftbisect.stacks.resolver import Resolver
from driftbisect.util import paths
from driftbisect.util.errors import Error, MachineError
from driftbisect.workloads.base import Workload


def services(
    options: Options, workload: Workload, recorder: Recorder, files: Sequence[Path] | None = None
) -> tuple[StackBuilder, Prober]:
    """Build what chooses stacks, and what runs the workload on them.

    A command that compares two stacks gives their `files`, which may name indexes.
    """
    stacks, environments = stack_builder(options, recorder, files or [])
    compares = files is not None
    return stacks, prober(options, workload, stacks, environments, recorder, compares)


def stack_builder(
    options: Options, recorder: Recorder, files: Sequence[Path]
) -> tuple[StackBuilder, Environments]:
    """Build what chooses stacks, and what installs them."""
    paths.cache().mkdir(parents=True, exist_ok=True)
    stack, rerun = options.stack, options.probe.rerun
    declared = [
        lockfiles.read(file, stack.python) for file in filter(None, [stack.from_path, *files])
    ]
    sources = PackageSources(
        stack.python,
        stack.host_torch,
        stack.wheelhouse,
        stack.overrides,
        declared,
        rerun,
        stack.without,
    )

    machine = options.executor().hardware()
    left_out = LeftOut.chosen(stack, machine)
    local = installed_with_every_stack(declared, left_out) if stack.from_path else []
    if options.command.tiny and options.command.run and declared and not stack.from_path:
        local = own_projects(declared[-1])
    projects = [Project.at(path, [options.out]) for path in local]
    environments = Environments(sources, Wheels(sources, machine), projects)
    resolver = Resolver(sources, machine, environments, _store(options))
    return StackBuilder(stack, sources, resolver, environments, recorder), environments


def built_requirements(folder: Path) -> list[Requirement]:
    """Build a copy of the user's own project, and return all that it requires, with any extra."""
    recorder = ReportRecorder(Report(command="", exit_code=0), DEFAULT_OUT)
    stacks, _ = stack_builder(Options(), recorder, [])
    project = Local(folder.resolve(), is_own=True)
    package = stacks.local_packages.built_metadata(project, pythons.RUNNING)
    return list(map(Requirement, package.requires or []))


def prober(
    options: Options,
    workload: Workload,
    stacks: StackBuilder,
    environments: Environments,
    recorder: Recorder,
    compares: bool,
) -> Prober:
    """Build what runs the workload. If the command `compares`, its arguments give the stacks."""
    reproducer = Reproducer(
        options.stack,
        options.probe,
        workload,
        stacks.resolver,
        from_user_stack=options.stack.from_path is not None and not compares,
        matrix_file=options.checks.matrix_file,
    )
    store, executor = _store(options), options.executor()
    return Prober(workload, environments, store, recorder, reproducer, options.probe, executor)


def _store(options: Options) -> Store:
    return Store(paths.cache() / "results.sqlite", options.probe.rerun)


@contextlib.contextmanager
def reporting(command: str, out: Path, dry_run: bool = False) -> Iterator[ReportRecorder]:
    """Give the block a report to fill. Write and show it, also if the block raises an error."""
    recorder = ReportRecorder(Report(command=command, exit_code=0), out)
    report = recorder.report
    if dry_run:  # leaves the last run's reports where they are
        try:
            yield recorder
        finally:
            if report.notes or report.verdicts:
                terminal.show(report)
        return

    output_folder.prepare(out)
    try:
        with _machine_errors(), unfinished.resumable():
            yield recorder
    except Error as error:
        report.error, report.exit_code = str(error), error.exit_code
        raise
    except Exception as error:
        report.error, report.exit_code = f"driftbisect failed: {error!r}", Error.exit_code
        raise
    finally:
        report.divergence = report.first_divergence()
        report.violations = report.violations_by_stack()
        report.alterations = report.alterations_of_all_runs()
        report.advisories += explaining.advisories(report)
        output_folder.write(report, out)
        step_summary.add(markdown.blocks(report))
        if report.probes or report.notes or report.verdicts:
            terminal.show(report)
    print(f"\nReports are in {out}")


@contextlib.contextmanager
def answering(report: Report) -> Iterator[Answer]:
    """Give a search an answer to fill, whose findings reach the report however the search ends.

    If the search ends with doubts, or no case ran to its end, raise an error.
    """
    answer = Answer(terminal.announce)
    try:
        yield answer
    finally:
        report.findings += answer.findings
    if answer.doubts:
        raise Error("\n".join(answer.doubts))
    crashes = [result for probe in report.probes for result in probe.results if result.crashed]
    if crashes and not any(probe.tested for probe in report.probes):
        raise Error(f"Every case crashed on every stack that was tried: {crashes[-1].message}")


def exit_code(report: Report) -> int:
    """Return 1 if a result is unexpected or an upgrade is not safe, and 3 if one is not tested.

    Raise an error if nothing is red, but a stack went unchecked or a comparison has no answer.
    """
    probes = [probe for probe in report.probes if not probe.comparison]
    if any(result.unexpected for probe in probes for result in probe.results):
        return 1
    if any(difference.blocks for difference in report.differences):
        return 1
    not_tested = {entry.comparison for entry in report.coverage if entry.untested}
    unsafe = [verdict for verdict in report.verdicts if not verdict.safe]
    if unanswered := [f"{v.name}: {v.text}" for v in unsafe if v.name not in not_tested]:
        raise Error("\n".join(unanswered))
    tested = {probe.name for probe in probes if probe.tested}
    reasons = [
        f"{probe.name}: {'cannot be run' if probe.problem else 'every case was skipped or crashed'}"
        for probe in probes
        if probe.name not in tested
    ]
    if reasons:
        raise Error(f"Nothing was checked on {'; '.join(reasons)}.")
    return Error.exit_code if unsafe else 0


@contextlib.contextmanager
def _machine_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Error("Interrupted. Run the same command to go on from here.") from None
    except (OSError, sqlite3.Error) as error:
        raise MachineError(f"The machine failed: {error}") from error
