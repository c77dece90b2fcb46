"""Verifies from its recording that a run of the job tested the stack, and the commit."""

from pathlib import Path

from driftbisect.environments.environment import NotTheStack
from driftbisect.environments.provenance import Provenance
from driftbisect.environments.recording import Recording
from driftbisect.model.result import Result
from driftbisect.util import paths
from driftbisect.util.text import some
from driftbisect.workloads.command import hidden_failures, shell_line
from driftbisect.workloads.command.file_use import FileUse


def verify_what_ran(
    result: Result, line: str, recording: Recording, file_use: FileUse, was_stopped: bool
) -> None:
    """Add what ran to the result, and make a pass that says nothing about the stack a skip.

    Raise an error if something other than the stack ran.
    """
    provenance = Provenance(recording)
    result.warnings += provenance.verify()
    provenance.require_the_stacks_python()
    _require_the_commits_code(recording, file_use)
    result.imported = provenance.imported()
    result.ran = recording.ran(result.case)
    if result.outcome != "pass":
        return
    # Where a commit or a config file is under test, the job need not use the stack at all.
    variant = recording.environment.variant
    if not (variant.changes or recording.events("python")):
        if shell_line.is_meant_to_start_python(line):
            skip(result, "the job never started the stack's Python. It must start plain `python`")
        else:
            result.warnings += ["The job started no Python, so what it used is not known."]
    elif not was_stopped and (running := hidden_failures.left_running(recording)):
        skip(
            result,
            f"{running[0]} was still running. End the job with `wait`, or `kill` it",
        )
    elif elsewhere := provenance.scripts_in_other_pythons():
        skip(result, f"the job ran {some(elsewhere)} in a Python that is not the stack's")
    elif not variant.changes and (unused := provenance.never_imported(variant.subjects)):
        reason = f"job never imported {some(unused)}, so it tests no release of it"
        if variant.only_asks_for_a_pass:
            result.warnings += [f"The {reason}."]
        else:
            skip(result, f"the {reason}")


def skip(result: Result, reason: str) -> None:
    """Take the verdict from the result."""
    result.outcome, result.signature, result.cause, result.message = "skip", "", None, reason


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
