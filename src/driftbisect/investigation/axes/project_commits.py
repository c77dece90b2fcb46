"""The commits of the user's own repository as an axis. Each has the stack of its own lock file."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from driftbisect.investigation.axes.packages import overlay_for
from driftbisect.model.stack import Stack
from driftbisect.model.variant import ProjectCommit, Variant
from driftbisect.packages import lockfiles
from driftbisect.packages.lockfiles.differences import same_packages
from driftbisect.packages.own_repository import OwnRepository
from driftbisect.stacks.builder import StackBuilder
from driftbisect.stacks.stack_source import StackSource
from driftbisect.util.errors import Unbuildable, UsageError

# Gives the path of a commit's lock file, from the repository's top.
LockFiles = Callable[[str], Path]


class ProjectAxis:
    def __init__(
        self,
        repository: OwnRepository,
        ends: tuple[str, str],
        lock_files: LockFiles | None,
        stacks: StackBuilder,
    ) -> None:
        """Without `lock_files`, all commits share a stack."""
        self._repository, self._lock_files, self._stacks = repository, lock_files, stacks
        # Each lock file that is unlike the earlier ones, with its stack.
        self._resolved: dict[Path, Stack] = {}
        self._read = functools.cache(self._stack_and_files)
        self._overlay = overlay_for((self._read(ends[0])[0], self._read(ends[1])[0]))

    def variant(self, commit: str) -> Variant:
        stack, files = self._read(commit)
        return Variant(stack, self._overlay, commit=files)

    def label(self, commit: str) -> str:
        return f"commit {commit[:9]}"

    def _stack_and_files(self, commit: str) -> tuple[Stack, ProjectCommit]:
        repository = self._repository
        try:
            checkout = repository.checkout(commit)
        except UsageError as error:  # a submodule lacks its commit
            raise Unbuildable(str(error)) from None
        files = ProjectCommit(commit, checkout, repository.top, repository.folder)
        if self._lock_files is None:
            return self._shared_stack, files
        name = self._lock_files(commit)
        try:
            stack = self._stack(f"{commit[:9]}:{name}", checkout / name)
            local = lockfiles.read(checkout / name, stack.python).local
        except UsageError as error:  # such as a lock file with the marks of a merge conflict
            raise Unbuildable(repository.shortened(str(error), commit)) from None
        return stack, replace(files, projects=tuple(x.path for x in local if x.is_own))

    def _stack(self, name: str, file: Path) -> Stack:
        for earlier, stack in self._resolved.items():
            if same_packages(earlier, file, self._stacks.sources.forced_python):
                return stack
        source = StackSource(name, file)
        self._resolved[file] = self._stacks.pair_from((source, source), [])[0]
        return self._resolved[file]

    @functools.cached_property
    def _shared_stack(self) -> Stack:
        return self._stacks.for_pins([], [])
