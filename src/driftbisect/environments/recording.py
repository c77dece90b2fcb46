"""Sets up the startup hook for one run of a workload, and reads the events that it records."""

import json
from collections.abc import Sequence
from pathlib import Path

from driftbisect.cache.folders import BYTECODE
from driftbisect.environments.contents import Contents
from driftbisect.environments.environment import HOOK, Environment
from driftbisect.environments.startup.events import AFTER_AN_EVENT, BETWEEN_FIELDS
from driftbisect.util import paths

# Its kind, and then its fields. The modules in `startup/` define them.
Event = Sequence[str]


class Recording:
    def __init__(self, environment: Environment, folder: Path) -> None:
        """Record into `folder`, which is temporary."""
        self.environment = environment
        self.package_folders = environment.package_folders()
        ours = [folder, HOOK.parents[1], paths.cache() / BYTECODE, paths.cache() / "environments"]
        self._ignored = [*self.package_folders, *ours]
        self._file = folder / "events"
        self._file.touch()
        self._events: list[Event] = []
        self._position = 0
        self._to_watch = folder / "to-watch.json"
        if environment.variant.watched:
            self._to_watch.write_text(json.dumps(_describe_watched(environment)))

    def variables(self) -> dict[str, str]:
        """Return the environment variables for a process that is to be recorded."""
        return {
            **self.environment.variables(),
            "DRIFTBISECT_EVENTS": str(self._file),
            "DRIFTBISECT_PREFIX": str(self.environment.root.resolve()),
            "DRIFTBISECT_STACK": "\n".join(map(str, self.package_folders)),
            "DRIFTBISECT_IGNORED": "\n".join(map(str, self._ignored)),
            "DRIFTBISECT_COVERAGE": str(self._to_watch) if self._to_watch.exists() else "",
        }

    def ran(self, case: str) -> dict[str, bool]:
        """Return, for each watched package, whether its code has run in the case."""
        seen = {package for _, its_case, package in self.events("ran") if its_case == case}
        return {name: name in seen for name in sorted(self.environment.variant.watched)}

    def events(self, *kinds: str) -> list[Event]:
        """Return the events of these kinds so far, in the order in which they happened."""
        with self._file.open("rb") as file:
            file.seek(self._position)
            *complete, unfinished = file.read().split(AFTER_AN_EVENT)
            self._position = file.tell() - len(unfinished)
        for event in complete:
            fields = event.split(BETWEEN_FIELDS)
            self._events.append([field.decode("utf-8", "surrogatepass") for field in fields])
        return [event for event in self._events if event[0] in kinds]


def _describe_watched(environment: Environment) -> dict[str, object]:
    """Return what `startup/coverage.py` needs to know of the watched packages."""
    watched = {
        name: Contents.of(name, package)
        for name, package in environment.packages().items()
        if name in environment.variant.watched
    }
    return {
        "owners": {str(path): name for name, contents in watched.items() for path in contents.code},
        "compiled": [name for name, contents in watched.items() if contents.is_compiled],
        "libraries": [name for name, contents in watched.items() if contents.is_only_libraries],
    }
