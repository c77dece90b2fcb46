"""Finds the cell that `init` proposed in a matrix file's comments, and turns it on."""

import re

NAME = "job"
_COMMENTED = re.compile(rf"^# ?\[cells\.{NAME}\][ \t]*\r?\n(?:#.*(?:\n|\Z))*", re.M)
_INVITATION = re.compile(r"^# .*`driftbisect init --try`.*\n", re.M)


def commented(cell: str) -> str:
    invitation = "# `driftbisect init --try` runs it once, and turns this cell on if that works.\n"
    return invitation + re.sub(r"^(?=.)", "# ", cell, flags=re.M)


def turned_on(matrix_file: str, proposal: str | None) -> str | None:
    """Return the file with its commented cell on, as the user has left that.

    A file without one gets the `proposal`. Return None if there is neither.
    """
    if _COMMENTED.search(matrix_file):
        uncommented = _COMMENTED.sub(
            lambda cell: re.sub(r"^# ?", "", cell[0], flags=re.M), matrix_file, 1
        )
        return _INVITATION.sub("", uncommented)
    return proposal and f"{matrix_file}\n{proposal}"
