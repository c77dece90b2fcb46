"""The commits of the user's own repository as an axis. Each has the stack of its own lock file."""

import functools
from pathlib import Path

from driftbisect.investigation.axes.packages import overlay_for
from driftbisect.model.stack import Stack
from driftbisect.model.variant import ProjectCommit, Variant
from driftbisect.packages import lockfiles, pythons
from driftbisect.packages.own_repository import OwnRepository
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import Unbuildable, UsageError


class ProjectAxis:
    def __init__(
        self,
        repository: OwnRepository,
        ends: tuple[str, str],
        lock_file: Path | None,
        stacks: StackBuilder,
    ) -> None:
        """`lock_file` starts at the repository's top. Without one, all commits share a stack."""
        self._repository, self._lock_file, self._stacks = repository, lock_file, stacks
        self._python = stacks.options.python or pythons.RUNNING
        # Each lock file that is unlike the earlier ones, with its stack.
        self._resolved: dict[Path, Stack] = {}
        self._overlay = overlay_for((self._stack(ends[0]), self._stack(ends[1])))

    def variant(self, commit: str) -> Variant:
        return Variant(self._stack(commit), self._overlay, commit=self._commit(commit))

    def label(self, commit: str) -> str:
        return f"commit {commit[:9]}"

    def _stack(self, commit: str) -> Stack:
        if self._lock_file is None:
            return self._shared_stack
        file = self._repository.checkout(commit) / self._lock_file
        try:
            for earlier, stack in self._resolved.items():
                if lockfiles.same_packages(earlier, file, self._python):
                    return stack
            end = StackSource(f"{commit[:9]}:{self._lock_file}", file)
            self._resolved[file] = self._stacks.pair_from((end, end), [])[0]
        except UsageError as error:  # such as a lock file with the marks of a merge conflict
            raise Unbuildable(self._repository.shortened(str(error), commit)) from None
        return self._resolved[file]

    @functools.cached_property
    def _shared_stack(self) -> Stack:
        return self._stacks.for_pins([], [])

    def _commit(self, commit: str) -> ProjectCommit:
        repository, checkout = self._repository, self._repository.checkout(commit)
        projects = []
        if self._lock_file:
            declared = lockfiles.read(checkout / self._lock_file, self._python)
            projects = [local.path for local in declared.local if local.path.exists()]
        return ProjectCommit(commit, checkout, repository.top, repository.folder, tuple(projects))
