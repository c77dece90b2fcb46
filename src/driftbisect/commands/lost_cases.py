"""Makes a cell with pins red if it skips a case that it ran at the base revision.

A cell that compares runs both stacks anyway. Here the base's stack runs only the skipped cases.
"""

import os
from dataclasses import dataclass, replace

from pydantic import ValidationError

from driftbisect.commands import lifecycle
from driftbisect.config import cells, matrix_file
from driftbisect.config.base_revision import default_base
from driftbisect.config.matrix_file import Cell, MatrixFile
from driftbisect.config.options import Options
from driftbisect.model import stack_files
from driftbisect.model.finding import Change
from driftbisect.model.report import Difference, Verdict
from driftbisect.model.result import Results
from driftbisect.model.stack import Stack
from driftbisect.packages import checkouts
from driftbisect.reports.recorder import ReportRecorder
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.text import count
from driftbisect.util.validation import first_problem, read_toml
from driftbisect.workloads.base import Workload, requirements


@dataclass(frozen=True)
class LostCases:
    # The revision from --base, if one was given.
    base: str | None
    options: Options
    matrix: MatrixFile
    recorder: ReportRecorder

    def find(self, name: str, workload: Workload, stack: Stack, results: Results) -> None:
        """Report the cell's skipped cases that do run on the stack which it had at the base."""
        skipped = {case: result for case, result in results.items() if result.outcome == "skip"}
        if not skipped:
            return
        try:
            if earlier := self._cell_at(self.base or default_base(), name):
                self._run_at_base(name, earlier, workload, stack, skipped)
        except (UsageError, Unbuildable) as problem:
            # On someone's own machine, the matrix file need not be in git at all.
            if self.base or "GITHUB_EVENT_PATH" in os.environ:
                self.recorder.note(
                    f"{name}: cannot tell whether its skipped cases ran before.", str(problem)
                )

    def _cell_at(self, base: str, name: str) -> Cell | None:
        """Return the cell of that name at the base, or else the combination that it replaces."""
        file = matrix_file.find(self.options.checks.matrix_file)
        if file is None:
            return None
        copy = checkouts.file_at(base, f"./{os.path.relpath(file)}")
        try:
            declared = MatrixFile.model_validate(read_toml(copy)).cells
        except ValidationError as error:
            raise UsageError(f"{file} at {base}: {first_problem(error)}") from None

        for table in declared.keys() & self.matrix.cells.keys():
            before = cells.select({table: declared[table]})
            now = cells.select({table: self.matrix.cells[table]})
            if name not in now or declared[table].compare:
                continue
            # A combination is named after its versions, so an upgrade renames it.
            replaced = [cell for label, cell in before.items() if label == name or label not in now]
            pins = set(now[name].pins)
            nearest = max(replaced, key=lambda cell: len(pins & set(cell.pins)), default=None)
            cell = before.get(name, nearest)
            if cell and cell.from_path:
                files = [copy.parent / each for each in stack_files.split(cell.from_path)]
                return cell.model_copy(update={"from_path": stack_files.join(files)})
            return cell
        return None

    def _run_at_base(
        self, name: str, earlier: Cell, workload: Workload, stack: Stack, skipped: Results
    ) -> None:
        recorder = replace(self.recorder, comparison=name)
        stacks, prober = lifecycle.services(self.options.over(earlier), workload, recorder)
        old = stacks.for_pins(earlier.pins, requirements(workload), earlier.as_of)
        if (old.python, old.versions) == (stack.python, stack.versions):
            return
        variant = stacks.variant(old, earlier.pins)
        before = prober.probe(f"{name} at the base", variant, list(skipped))

        # No release is blamed for a skip, so only an entry that names the case can accept it.
        entries = [entry for entry in self.matrix.accepted if entry.cases]
        lost = []
        for case in [case for case in skipped if before[case].tested]:
            reasons = [e.reason for e in entries if e.may_cover(case, (old, stack))]
            lost.append(
                Difference(
                    case=case,
                    kind="worse",
                    comparison=name,
                    change=Change(before=before[case], after=skipped[case]),
                    accepted=reasons[0] if reasons else None,
                )
            )
        if lost:
            safe = not any(difference.blocks for difference in lost)
            text = f"Lost coverage: {count(len(lost), 'case')} ran at the base, but not here"
            text += ", as the matrix file accepts" if safe else ""
            recorder.report.differences += lost
            recorder.report.verdicts.append(Verdict(name=name, safe=safe, text=text))
