"""Verifies from its recording that a run of the job tested the stack, and the commit."""

import re
from pathlib import Path

from driftbisect.environments.environment import NotTheStack
from driftbisect.environments.provenance import Provenance
from driftbisect.environments.recording import Recording
from driftbisect.model.result import Result
from driftbisect.util import files, paths
from driftbisect.util.text import some
from driftbisect.workloads.command import hidden_failures, shell_line
from driftbisect.workloads.command.file_use import FileUse

_NAMES_A_PYTHON = re.compile(
    r"^[^#\n]*(python(?![\d.]* (-V|--version))|\buv run\b|\bconda\b|\bactivate\b)", re.M
)


def verify_what_ran(
    result: Result, line: str, recording: Recording, file_use: FileUse, was_stopped: bool
) -> None:
    """Add what ran to the result. Raise an error if that was something other than the stack."""
    provenance = Provenance(recording)
    result.warnings += provenance.verify()
    provenance.require_the_stacks_python()
    _require_the_commits_code(recording, file_use)
    result.imported = provenance.imported()
    if not recording.events("python"):
        if result.outcome == "pass":
            _require_no_python_is_named(line)
        result.warnings += [
            "The command never started the stack's Python, so no release was tested."
        ]
    elif result.outcome == "pass":
        if unused := provenance.never_imported():
            result.warnings += [
                f"The command never imported {some(unused)}, so it tests no release of it."
            ]
        if not was_stopped and (running := hidden_failures.left_running(recording)):
            result.warnings += [
                f"`python {running[0]}` had not ended when the command did, so its result does "
                "not count. To make it count, end the command with `wait`."
            ]


def _require_the_commits_code(recording: Recording, file_use: FileUse) -> None:
    """Raise an error if a run of some commit has used the code in the user's work tree."""
    commit = recording.environment.variant.commit
    if commit is None:
        return
    read = [use.path for use in file_use.uses.values() if use.kind == "read"]
    for path in [*read, *(place for _, _, place in recording.events("import"))]:
        is_ours = Path(path).is_relative_to(paths.cache()) or "-packages/" in path
        if path.endswith(".py") and Path(path).is_relative_to(commit.work_tree) and not is_ours:
            raise NotTheStack(
                f"The command ran {path} from your work tree, and not from the commit under "
                "test. Use relative paths in it, and in PYTHONPATH."
            )


def _require_no_python_is_named(line: str) -> None:
    """Raise an error if the command was meant to start Python, going by its text."""
    scripts = [path for path in shell_line.paths_in(line) if path.suffix == ".sh"]
    if any(map(_NAMES_A_PYTHON.search, [line, *map(files.content, scripts)])):
        raise NotTheStack(
            f"`{line}` ended with exit code 0 and never started the stack's Python, so "
            "no release was tested. It must start plain `python`, not one of another "
            "environment, and wait for it. It must not skip work that an earlier run has done."
        )
