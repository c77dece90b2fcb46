"""What differs between the two stacks of a comparison, for choosing its cases."""

import fnmatch
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from driftbisect.environments.environment import Environment


@dataclass(frozen=True)
class Changes:
    # The packages whose versions differ, and those that both stacks hold.
    packages: frozenset[str]
    on_both: frozenset[str]
    # Installs the two stacks. It is called only if some case asks about files.
    install: Callable[[], Iterable[Environment]]

    def touch(self, patterns: Iterable[str]) -> bool:
        """Return whether a file that matches one of the patterns is new, gone or different."""
        return any(fnmatch.filter(self._files, pattern) for pattern in patterns)

    @functools.cached_property
    def _files(self) -> list[str]:
        old, new = map(self._hashes, self.install())
        return sorted({path for path, _ in old ^ new})

    def _hashes(self, environment: Environment) -> set[tuple[str, str]]:
        """Return each file of the changed packages, with the hash that its installer recorded."""
        installed = environment.packages()
        return {
            (str(file), file.hash.value if file.hash else installed[name].version)
            for name in self.packages & installed.keys()
            for file in installed[name].files or ()
        }
