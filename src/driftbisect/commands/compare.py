"""The `compare` command: says whether an upgrade is safe, by running cases on both stacks."""

from dataclasses import dataclass, replace
from pathlib import Path

import click

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import flags, lifecycle
from driftbisect.commands.stack_arguments import read_stacks
from driftbisect.config import matrix_file
from driftbisect.config.matrix_file import MatrixFile
from driftbisect.config.options import Options
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.comparison import Comparison
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.options import SearchOptions, UpgradeOptions
from driftbisect.investigation.verdict import no_answer
from driftbisect.model.report import Difference
from driftbisect.model.stack import Pair, pythons_of
from driftbisect.probes.prober import Prober
from driftbisect.probes.scripts import add_scripts
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import Error, Unbuildable
from driftbisect.util.text import count
from driftbisect.workloads.base import requirements


@click.command()
@click.argument("old")
@click.argument("new")
@flags.DRY_RUN
@flags.run_options(UpgradeOptions, SearchOptions)
def compare(old: str, new: str, dry_run: bool, options: Options) -> int:
    """Say whether an upgrade is safe.

    OLD and NEW are requirements or lock files, environments, dates, or files at a git revision, as
    in: compare main:uv.lock uv.lock
    """
    matrix = matrix_file.load(options.checks.matrix_file)
    with lifecycle.reporting("compare", options.out, dry_run) as recorder:
        report = recorder.report
        report.title = f"{old} -> {new}"
        upgrade = Upgrade(report.title, read_stacks(old, new, options), options, matrix, recorder)
        if dry_run:
            upgrade.forecast()
            return 0
        try:
            upgrade.judge()
        except Error as error:
            report.verdicts.append(no_answer(report.title, error))
            raise
        report.exit_code = lifecycle.exit_code(report)
    return report.exit_code


@dataclass(frozen=True)
class Upgrade:
    """One comparison: that of the `compare` command, or of a cell with `compare`."""

    name: str
    sources: tuple[StackSource, StackSource]
    options: Options
    matrix: MatrixFile
    recorder: ReportRecorder

    def forecast(self) -> None:
        stacks, prober, pair = self._prepare()
        by_name = {source.name: stack for source, stack in zip(self.sources, pair, strict=True)}
        forecast.of_blame(stacks, prober, by_name, sorted(changed_packages(pair)))

    def judge(self) -> None:
        """Add the verdict, the differences and their findings to the report."""
        report = self.recorder.report
        stacks, prober, pair = self._prepare()
        (old, new), waived = self.sources, self.options.upgrade.untested
        comparison = Comparison(prober, pair, (old.name, new.name), self.name, waived)
        report.differences += comparison.differences
        report.not_judged += comparison.not_judged
        report.coverage += comparison.coverage

        # Only blame can show that a difference is the one which an entry accepts.
        accepted = self.matrix.accepted
        undecided = [d for d in comparison.differences if comparison.may_accept(d, accepted)]
        is_red = any(d.blocks and d not in undecided for d in comparison.differences)
        if is_red:
            self.recorder.publish(comparison.verdict())

        answer = Answer()
        try:
            to_blame = undecided if self.options.upgrade.no_blame else comparison.differences
            self._blame(stacks, comparison, to_blame, answer)
        except Error as problem:
            if not (is_red or isinstance(problem, Unbuildable)):
                raise
            answer.doubts.append(f"Not every difference could be blamed. {problem}")
        finally:
            report.findings += answer.findings

        report.set_verdict(comparison.verdict(answer.findings))
        for doubt in [*comparison.doubts, *answer.doubts]:
            self.recorder.note(doubt)

    def _blame(
        self,
        stacks: StackBuilder,
        comparison: Comparison,
        differences: list[Difference],
        answer: Answer,
    ) -> None:
        comparison.blame(stacks, differences, answer)
        if not answer.doubts:
            comparison.accept(answer.findings, self.matrix.accepted)
        bisector = comparison.bisector
        CommitSearch(self.options.search, stacks.resolver, bisector, answer).name_commits()
        add_scripts(bisector.prober, answer.findings, answer.pairs)

    def _prepare(self) -> tuple[StackBuilder, Prober, Pair]:
        """Choose the cases by the packages that both stacks hold, and resolve them."""
        options, recorder = self.options, replace(self.recorder, comparison=self.name)
        files = [source.origin for source in self.sources if isinstance(source.origin, Path)]
        stacks, environments = lifecycle.stack_builder(options, recorder, files)

        packages = None
        if options.command.run is None:
            checks = options.checks
            if checks.model and not checks.layers:
                options = replace(options, checks=replace(checks, tiny=True))
            if not checks.model and checks.expression is None and checks.suite != "full":
                recorder.note(
                    "No model is named, so a few common architectures stand in for yours. Name it "
                    "with --model, or with `model` in the matrix file."
                )
            if files:
                old, new = stacks.packages_of(self.sources)
                packages = old & new if len(files) == 2 else old | new

        workload = options.workload(self.matrix, packages=packages)
        prober = lifecycle.prober(options, workload, stacks, environments, recorder, compares=True)
        pair = stacks.pair_from(self.sources, requirements(workload), add_missing=True)
        changed = count(len(changed_packages(pair)), "package")
        setting = f"{changed} changed   {pythons_of(pair)}, {workload.hardware}"
        recorder.report.setting = recorder.report.setting or setting
        return stacks, prober, pair
