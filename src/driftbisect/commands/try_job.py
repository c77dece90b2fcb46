"""The step of `init --try`: runs the proposed job once, and turns its cell on if that works."""

import tempfile
from dataclasses import replace
from pathlib import Path

from driftbisect.commands import lifecycle
from driftbisect.commands.check import check_stack
from driftbisect.config import executors, matrix_file
from driftbisect.config.matrix_file import MatrixFile
from driftbisect.config.options import Options
from driftbisect.known_bugs.expected import Expectations
from driftbisect.model.result import Result
from driftbisect.onboarding import job_cell, templates
from driftbisect.onboarding.survey import Survey
from driftbisect.util.errors import Error, UsageError
from driftbisect.util.redact import clean
from driftbisect.workloads.base import requirements


def try_job(file: Path, found: Survey) -> int:
    """Return the exit code. The matrix `file` is changed only if the job works."""
    if job_cell.NAME in matrix_file.load(file).cells:
        print(f"\nThe cell `{job_cell.NAME}` is on already. `driftbisect matrix` runs it.")
        return 0
    before = file.read_bytes()
    proposal = templates.job(found, found.launches[0].command) if found.launches else None
    text = job_cell.turned_on(before.decode(), proposal)
    if text is None:
        example = templates.job(found, "sh train.sh")
        raise UsageError(f"Found no command that starts training. Add yours to {file}:\n{example}")

    matrix = _parsed(text, file)
    cell = matrix.cells[job_cell.NAME]
    print(f"\nTrying this in miniature:\n  {clean(cell.run or '')}\n", flush=True)
    options = Options().over(cell)
    stack = replace(options.stack, from_path=cell.compare and Path(cell.compare))
    result = _run(replace(options, stack=stack), matrix)

    # A job that breaks a rule of training has run, and is worth watching all the more.
    if not (result.trace and result.tested):
        reason = result.message or "it called no model"
        print(f"\nThe cell stays off: {reason}.")
        print(f"Edit it in {file}, and run `driftbisect init --try` again.")
        return 1 if result.failed else Error.exit_code
    if file.read_bytes() != before:
        raise UsageError(
            f"The job works, but {file} was edited meanwhile. Turn the cell on by hand."
        )
    file.write_bytes(text.encode())
    print(f"\nThe job works in miniature. Turned the cell `{job_cell.NAME}` on in {file}.")
    return 0


def _parsed(text: str, file: Path) -> MatrixFile:
    """Read the text as if it stood in the file, from whose folder its paths start."""
    with tempfile.NamedTemporaryFile(dir=file.parent, suffix=".toml") as draft:
        Path(draft.name).write_bytes(text.encode())
        try:
            return matrix_file.load(Path(Path(draft.name).name))
        except UsageError as error:
            where = f"{file}, with its cell `{job_cell.NAME}` on"
            raise UsageError(str(error).replace(Path(draft.name).name, where)) from None


def _run(options: Options, matrix: MatrixFile) -> Result:
    workload = options.workload(matrix)
    with executors.closing(), lifecycle.reporting("check", options.out) as recorder:
        recorder.report.title = name = str(options.stack.from_path)
        stacks, prober = lifecycle.services(options, workload, recorder)
        stack = stacks.for_pins([], requirements(workload), None)
        recorder.report.setting = f"Python {stack.python}, {workload.hardware}"
        (result,) = check_stack(stacks, prober, name, stack, [], None, Expectations([])).values()
        recorder.report.exit_code = 1 if result.failed else 0 if result.tested else Error.exit_code
    return result
