"""Sets up the startup hook for one run of a workload, and reads the events that it records."""

from collections.abc import Sequence
from pathlib import Path

from driftbisect.cache.folders import BYTECODE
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

    def variables(self) -> dict[str, str]:
        """Return the environment variables for a process that is to be recorded."""
        return {
            **self.environment.variables(),
            "DRIFTBISECT_EVENTS": str(self._file),
            "DRIFTBISECT_PREFIX": str(self.environment.root.resolve()),
            "DRIFTBISECT_STACK": "\n".join(map(str, self.package_folders)),
            "DRIFTBISECT_IGNORED": "\n".join(map(str, self._ignored)),
        }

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
