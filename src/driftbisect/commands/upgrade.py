"""The steps of one comparison: that of the `compare` command, or of a cell with `compare`."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import lifecycle
from driftbisect.config.matrix_file import MatrixFile
from driftbisect.config.options import Options
from driftbisect.environments.venvs import Environments
from driftbisect.investigation import package_coverage
from driftbisect.investigation.commit_search import CommitSearch
from driftbisect.investigation.comparison import Comparison
from driftbisect.investigation.extras import add_extras
from driftbisect.investigation.findings import Answer
from driftbisect.investigation.verdict import of_one_stack
from driftbisect.model.finding import Finding
from driftbisect.model.report import Difference, Verdict
from driftbisect.model.stack import Pair, pythons_of, upgrade_changes
from driftbisect.packages import checkouts, lockfiles, unwatched
from driftbisect.packages.lockfiles import DeclaredRequirements, differences
from driftbisect.probes.prober import Prober
from driftbisect.reports import terminal
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.partial_upgrades import changed_packages
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import Error, Unbuildable, UsageError
from driftbisect.util.text import count, some
from driftbisect.workloads.base import requirements


@dataclass(frozen=True)
class Upgrade:
    name: str
    sources: tuple[StackSource, StackSource]
    options: Options
    matrix: MatrixFile
    recorder: ReportRecorder
    # Whether the workload runs even if both ends give the same stack.
    always_runs: bool = False
    # The comparison with its findings and its stacks, once it has given a verdict.
    _judged: list[tuple[Comparison, list[Finding], Pair]] = field(default_factory=list)

    def run(self, dry_run: bool) -> None:
        """Add the verdict, the differences and their findings to the report, or else a forecast."""
        if not self.always_runs and self._declare_the_same():
            self._conclude(of_one_stack(self.name, self._ends), None)
            return
        recorder = replace(self.recorder, comparison=self.name)
        stacks, environments = lifecycle.stack_builder(self.options, recorder, self._files)
        try:
            prober = self._prober(stacks, environments, recorder)
            pair = stacks.pair_from(self.sources, requirements(prober.workload), add_missing=True)
        except Error:
            self._note_changed_lines()
            raise
        changed = count(len(upgrade_changes(pair)), "package")
        setting = f"{changed} changed   {pythons_of(pair)}, {prober.workload.hardware}"
        recorder.report.setting = recorder.report.setting or setting

        if not (self.always_runs or changed_packages(pair)):
            self._conclude(self._without_a_run(pair, environments, dry_run), pair)
        elif dry_run:
            forecast.of_upgrade(stacks, prober, self._ends, pair, self.options.upgrade.untested)
            self._note_other_pins(pair)
        else:
            self._conclude(self._judge(stacks, prober, pair), pair)

    def reconsider(self) -> None:
        """Give the verdict again, since the report's coverage has changed."""
        for comparison, findings, pair in self._judged:
            self._conclude(comparison.verdict(findings), pair)

    @property
    def _ends(self) -> tuple[str, str]:
        return self.sources[0].name, self.sources[1].name

    @property
    def _files(self) -> list[Path]:
        return [source.origin for source in self.sources if isinstance(source.origin, Path)]

    def _declared(self) -> tuple[DeclaredRequirements, DeclaredRequirements] | None:
        """Return what the two ends list, if they are files that hold the whole change."""
        if len(self._files) < 2 or self.sources[0].as_of:
            return None
        python = self.options.stack.python
        old, new = (lockfiles.read(file, python, download=False) for file in self._files)
        return old, new

    def _declare_the_same(self) -> bool:
        """Return whether the files alone show that nothing has changed. No index is asked."""
        files, python = self._files, self.options.stack.python
        return bool(self._declared()) and differences.same_packages(files[0], files[1], python)

    def _prober(
        self, stacks: StackBuilder, environments: Environments, recorder: ReportRecorder
    ) -> Prober:
        """Choose the cases by the packages that both stacks hold."""
        options, packages = self.options, None
        if options.command.run is None:
            checks = options.checks
            if checks.model and not checks.layers:
                options = replace(options, checks=replace(checks, tiny=True))
            if not checks.model and checks.expression is None and checks.suite != "full":
                recorder.note(
                    "No model is named, so a few common architectures stand in for yours. Name it "
                    "with --model, or with `model` in the matrix file."
                )
            if self._files:
                old, new = stacks.packages_of(self.sources)
                packages = old & new if len(self._files) == 2 else old | new
        workload = options.workload(self.matrix, packages=packages)
        return lifecycle.prober(options, workload, stacks, environments, recorder, compares=True)

    def _note_changed_lines(self) -> None:
        """Say what the files change, where their stacks are not known."""
        declared = self._declared()
        if declared and (lines := differences.changed_requirements(*declared)):
            self.recorder.note("Changed, as far as the files tell:", "\n".join(lines))

    def _without_a_run(self, pair: Pair, environments: Environments, dry_run: bool) -> Verdict:
        """Judge two files that give the same stack. What they leave out may still differ."""
        waived = self.options.upgrade.untested
        if dry_run:
            forecast.of_changes(self.recorder, pair, waived)
        left_out = package_coverage.left_out_with_others(pair, waived, environments)
        coverage = package_coverage.of(pair, left_out, [], waived, self.name)
        self.recorder.report.coverage += coverage
        return of_one_stack(self.name, self._ends, coverage)

    def _judge(self, stacks: StackBuilder, prober: Prober, pair: Pair) -> Verdict:
        report, waived = self.recorder.report, self.options.upgrade.untested
        comparison = Comparison(prober, pair, self._ends, self.name, waived)
        report.differences += comparison.differences
        report.not_judged += comparison.not_judged
        report.coverage += comparison.coverage

        # Only blame can show that a difference is the one which an entry accepts.
        accepted = self.matrix.accepted
        undecided = [d for d in comparison.differences if comparison.may_accept(d, accepted)]
        is_red = any(d.blocks and d not in undecided for d in comparison.differences)
        if is_red:
            self.recorder.publish(comparison.verdict())

        answer = Answer(terminal.announce)
        try:
            to_blame = undecided if self.options.upgrade.no_blame else comparison.differences
            self._blame(stacks, comparison, to_blame, answer)
        except Error as problem:
            if not (is_red or isinstance(problem, Unbuildable)):
                raise
            answer.doubts.append(f"Not every difference could be blamed. {problem}")
        finally:
            report.findings += answer.findings

        verdict = comparison.verdict(answer.findings)
        self._judged.append((comparison, answer.findings, pair))
        for doubt in [*comparison.doubts, *answer.doubts]:
            self.recorder.note(doubt)
        return verdict

    def _blame(
        self,
        stacks: StackBuilder,
        comparison: Comparison,
        to_blame: list[Difference],
        answer: Answer,
    ) -> None:
        comparison.blame(stacks, to_blame, answer)
        if not answer.doubts:
            comparison.accept(answer.findings, self.matrix.accepted)
        CommitSearch(self.options.search, stacks.resolver, answer).name_commits()
        add_extras(answer)
        comparison.profile(answer.findings)

    def _conclude(self, verdict: Verdict, pair: Pair | None) -> None:
        """Set the verdict. SAFE says at once that it does not speak for other files."""
        if (others := self._note_other_pins(pair)) and verdict.safe:
            verdict.text += f". Not watched, and so not tested: {some(others, 3)}"
        self.recorder.report.set_verdict(verdict)

    def _note_other_pins(self, pair: Pair | None) -> list[str]:
        """Name the pins that have changed in the repository, and that the stacks do not follow."""
        if not (declared := self._declared()):
            return []
        old, new = declared
        watched = set(map(checkouts.in_work_tree, new.read_from))

        def is_followed(pin: unwatched.ChangedPin) -> bool:
            if not pair:
                return False
            if pin.file in watched:
                return any(pin.package in {*s.versions, *s.unbuilt} for s in pair)
            version = pair[1].version_of(pin.package)
            return pin.package in changed_packages(pair) and pin.allows(version)

        try:
            others = [str(pin) for pin in unwatched.changed_pins(old, new) if not is_followed(pin)]
        except UsageError as error:  # as in a partial clone
            self.recorder.note(f"Other files could not be searched for changed pins. {error}")
            return []
        if others:
            self.recorder.note(
                f"Changed outside the stack, and so not tested: {some(others, 20)}. To test such a "
                "change, add its file or extra to the stack."
            )
        return others
