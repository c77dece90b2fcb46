"""A variant is one thing to test: a stack, how it is installed, and what else is varied."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from driftbisect.model.stack import Stack
from driftbisect.util import files


@dataclass(frozen=True)
class ConfigFile:
    """A probe's config file: one of the user's, or a mix of two."""

    name: str
    content: bytes
    # The user's folder, from which the file's relative paths start.
    beside: Path

    def write(self, scratch: Path) -> Path:
        """Write the file under `scratch`, among links to all that surrounds the user's own."""
        scratch.mkdir(parents=True, exist_ok=True)
        file = files.linked_surroundings(
            self.beside / self.name, Path(tempfile.mkdtemp(dir=scratch))
        )
        file.write_bytes(self.content)
        return file


@dataclass(frozen=True)
class ProjectCommit:
    """A commit of the user's repository."""

    hash: str
    # Its files, in the cache. Each run gets a copy.
    checkout: Path
    # The user's own work tree, which no run may import from, and the current folder within it.
    work_tree: Path
    folder: Path
    # The projects in the checkout that its lock file installs.
    projects: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Variant:
    stack: Stack
    # The packages that differ between neighbouring variants. They are installed in a small
    # environment on top of a large one that the variants share. This changes no result.
    overlay: frozenset[str] = frozenset()
    config: ConfigFile | None = None
    variables: tuple[tuple[str, str], ...] = ()
    commit: ProjectCommit | None = None
    # The packages of which each result must say whether they ran. This changes no result either.
    watched: frozenset[str] = frozenset()
    # The packages that the user has asked about. A job that imports none of them gives no answer,
    # unless the question is only whether the job passes.
    subjects: frozenset[str] = frozenset()
    only_asks_for_a_pass: bool = False

    @property
    def changes(self) -> tuple[object, ...]:
        """All that can change a result besides the stack. It is empty if nothing else is varied."""
        return tuple(filter(None, [self.config, self.variables, self.commit]))
