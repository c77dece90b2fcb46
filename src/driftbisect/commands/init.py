"""The `init` command: writes a matrix file and a workflow that gate a repository's upgrades."""

import os
from pathlib import Path

import click

from driftbisect.commands import flags
from driftbisect.config import matrix_file
from driftbisect.onboarding import action_address, checkout, templates
from driftbisect.onboarding.survey import Survey, survey
from driftbisect.util import paths

MATRIX_FILE = Path(paths.MATRIX.name)
WORKFLOW = Path(".github/workflows/driftbisect.yml")


@click.command()
@flags.flag(
    "--action OWNER/REPOSITORY@COMMIT",
    "Where GitHub finds driftbisect.",
    example="acme/driftbisect@0123456789abcdef0123456789abcdef01234567",
    otherwise="the commit that is installed here",
    read=action_address.parse,
    see="pipeline.md",
)
def init(action: str | None) -> int:
    """Set up a check for pull requests that change the lock file.

    Finds the lock file and the libraries' config files, and writes version_matrix.toml and
    .github/workflows/driftbisect.yml at the top of the repository. Overwrites nothing.
    """
    top = checkout.top(Path.cwd())
    os.chdir(top)  # where the workflow runs, and what the matrix file's paths are relative to
    found = survey(checkout.files(top), matrix_file.load(None).checks)
    action = action or action_address.of_this_installation() or action_address.PLACEHOLDER
    _describe(top, found)

    steps = []
    cell = templates.matrix_file(found)
    if not _create(MATRIX_FILE, cell):
        print(f"If it has no cell that compares yet, add this one:\n\n{cell}")
    if _create(WORKFLOW, templates.workflow(action)):
        steps.append(_about_the_action(action))
    steps += [
        f"Try it here: upgrade a package in {found.lock_file}, and run `driftbisect matrix`.",
        f"Commit both files. The base of a pull request must have {found.lock_file} too.",
        'In the repository\'s branch rules, make "driftbisect" a required status check.',
    ]
    print("\nNext:")
    for number, step in enumerate(steps, start=1):
        print(f"  {number}. {step}")
    return 0


def _describe(top: Path, found: Survey) -> None:
    print(f"In {top}:")
    print(f"  lock file         {found.lock_file}")
    for title, files in found.by_library.items():
        print(f"  {title + ' files':17} {', '.join(map(str, files)) or 'none'}")
    print(*found.remarks, "", sep="\n")


def _create(file: Path, text: str) -> bool:
    """Write the file unless it exists, and say which. Return whether it was written."""
    if os.path.lexists(file):
        print(f"{file} already exists, and is left as it is.")
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    print(f"Wrote {file}.")
    return True


def _about_the_action(action: str) -> str:
    if action == action_address.PLACEHOLDER:
        return (
            f"The workflow cannot run yet: {action} in its last line is a placeholder, because "
            "this copy of driftbisect did not come from GitHub. Replace it with the repository "
            "that holds driftbisect, and a full commit hash."
        )
    return f"The workflow uses {action}. Make sure that this commit is on GitHub."
