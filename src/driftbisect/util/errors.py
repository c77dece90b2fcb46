"""Failures that end a run with one message and an exit code. `cli.main` catches them."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The run gave no answer, for the reason in the message."""

    exit_code = 3


class UsageError(Error):
    """What the user typed or wrote is wrong."""

    exit_code = 2


class MachineError(Error):
    """The network, the disk or a GPU failed. Never stored, and never blamed on a release."""


class Unbuildable(Error):
    """A stack cannot be resolved or installed. A search goes on with its neighbours."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest choices, or nothing if none is near."""
    names = list(choices)
    very_near = difflib.get_close_matches(word, names, cutoff=0.8)
    near = very_near or difflib.get_close_matches(word, names)
    return f" Did you mean {' or '.join(near)}?" if near else ""
