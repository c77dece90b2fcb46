"""The `init` command: writes a matrix file and a workflow that gate a repository's upgrades."""

import os
from datetime import datetime, timezone
from pathlib import Path

import click

from driftbisect.commands import flags, lifecycle
from driftbisect.commands.try_job import try_job
from driftbisect.config import matrix_file
from driftbisect.onboarding import action_address, checkout, templates
from driftbisect.onboarding.survey import Survey, survey
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.util.text import some

MATRIX_FILE = Path(paths.MATRIX.name)
WORKFLOW = Path(".github/workflows/driftbisect.yml")
SCHEDULED_WORKFLOW = WORKFLOW.with_stem("driftbisect-weekly")
MOST_JOBS_SHOWN = 3


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@flags.flag(
    "--action OWNER/REPOSITORY@COMMIT",
    "Where GitHub finds driftbisect.",
    example="acme/driftbisect@0123456789abcdef0123456789abcdef01234567",
    otherwise="the commit that is installed here",
    read=action_address.parse,
    see="pipeline.md",
)
@flags.flag(
    "--try",
    "Run the proposed job in miniature, and turn its cell on if that works.",
    default=False,
    name="tries",
    see="pipeline.md",
)
def init(files: tuple[str, ...], action: str | None, tries: bool) -> int:
    """Set up a check for pull requests that upgrade the stack.

    Finds the files and extras that hold the checked libraries, unless each FILE is named, the
    libraries' config files, and the command that starts training. Writes version_matrix.toml and
    workflows at the top of the repository, and overwrites nothing. Without --try it runs no code of
    yours, except for a setup.py that holds the stack.
    """
    top = checkout.top(Path.cwd())
    named = [os.path.relpath(file, top) for file in files]
    os.chdir(top)  # where the workflow runs, and what the matrix file's paths are relative to
    own_checks = matrix_file.load(None).checks
    found = survey(checkout.files(top), named, own_checks, lifecycle.built_requirements)
    action = action or action_address.of_this_installation() or action_address.PLACEHOLDER
    _describe(top, found)

    cell = templates.matrix_file(found)
    if not (_create(MATRIX_FILE, cell) or tries):
        print(f"If it has no cell that compares yet, add this one:\n\n{cell}")
    workflows = {WORKFLOW: templates.workflow(action)}
    if found.floating:
        now = datetime.now(timezone.utc)
        workflows[SCHEDULED_WORKFLOW] = templates.scheduled_workflow(action, now)
    written = [file for file, text in workflows.items() if _create(file, text)]

    code = try_job(MATRIX_FILE, found) if tries else 0

    steps = [_about_the_action(action)] if written else []
    if found.launches and not tries:
        steps.append("Read the job's command above. `driftbisect init --try` runs it in miniature.")
    steps += [
        "Try it here: upgrade a package in the stack, and run `driftbisect matrix --dry-run`.",
        "Commit these files. The base of a pull request must have the stack's files too.",
        'In the repository\'s branch rules, make "driftbisect" a required status check.',
    ]
    print("\nNext:")
    for number, step in enumerate(steps, start=1):
        print(f"  {number}. {step}")
    return code


def _describe(top: Path, found: Survey) -> None:
    print(f"In {top}:")
    _section("stack", {str(part): why for part, why in found.stack.parts.items()})
    for name, kind in found.formats.items():
        files = {str(c.file): why for c, why in found.configs.configs if c.library == name}
        _section(f"{kind.title or name} files", files or {"none": ""})
    jobs = {one.command: f"from {one.source}" for one in found.launches[:MOST_JOBS_SHOWN]}
    print("  jobs, the likeliest first")
    for command, source in (jobs or {"none": ""}).items():
        print(f"    {command}   {source}".rstrip())

    remarks = []
    if not (found.declared or found.undeclared):
        remarks.append(
            "The stack names no library that the checks cover. Give the cell your own command in "
            "`run`."
        )
    if found.undeclared:
        remarks.append(
            f"No file of the stack lists {', '.join(found.undeclared)}, which a config file needs. "
            "The gate adds that to both stacks."
        )
    if found.left_out:
        remarks.append(
            f"Left out without a GPU, and so listed under `untested`: {some(found.left_out, 8)}."
        )
    if found.floating:
        remarks.append(
            f"New releases of {', '.join(found.floating)} get in with no pull request, so a second "
            "workflow compares the stack each week with today's."
        )
    print("", *remarks, *found.stack.remarks, *found.configs.remarks, "", sep="\n")


def _section(title: str, reasons: dict[str, str]) -> None:
    print(f"  {title}")
    width = max(map(len, reasons))
    for name, why in reasons.items():
        print(f"    {name:{width}}   {why}".rstrip())


def _create(file: Path, text: str) -> bool:
    """Write the file unless it exists, and say which. Return whether it was written."""
    if os.path.lexists(file):
        print(f"{file} already exists, and is left as it is.")
        return False
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file}.")
    return True


def _about_the_action(action: str) -> str:
    if action == action_address.PLACEHOLDER:
        return (
            f"The workflow cannot run yet: {action} in it is a placeholder, because "
            "this copy of driftbisect did not come from GitHub. Replace it with the repository "
            "that holds driftbisect, and a full commit hash."
        )
    return f"The workflow uses {action}. Make sure that this commit is on GitHub."
