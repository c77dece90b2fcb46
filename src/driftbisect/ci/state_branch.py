"""Keeps the watch's state on a branch of the repository, since caches and artifacts expire."""

from driftbisect.watch import state
from driftbisect.watch.github import GitHub
from driftbisect.watch.state import State

BRANCH, FILE = "driftbisect-state", "watch.json"


def read(github: GitHub) -> State:
    """Return the stored state. Before the first run, that is one which has seen nothing."""
    content = github.read_file(BRANCH, FILE)
    if content is None:
        return State(format=state.FORMAT)
    return state.parse(content, f"{FILE} on the branch {BRANCH}")


def write(github: GitHub, current: State) -> None:
    """Commit the state, unless the branch already has it."""
    if github.read_file(BRANCH, FILE) != current.text().encode():
        github.write_file(BRANCH, FILE, current.text(), "Update the watch's state")
