"""The keys that differ between two config files as an axis. A point is the set changed so far."""

from dataclasses import dataclass, replace

from driftbisect.model.variant import Variant
from driftbisect.search.subsets import Changes
from driftbisect.util.text import some
from driftbisect.workloads.config_pair import ConfigPair


@dataclass(frozen=True)
class ConfigAxis:
    pair: ConfigPair
    # What the user called the good file and the bad.
    names: tuple[str, str]
    # The stack that every point runs on.
    base: Variant

    @property
    def ends(self) -> tuple[Changes, Changes]:
        return Changes(), Changes(self.pair.keys)

    def variant(self, changed: Changes) -> Variant:
        variables = tuple(self.pair.variables(changed).items())
        return replace(self.base, config=self.pair.file(changed), variables=variables)

    def label(self, changed: Changes) -> str:
        if changed in self.ends:
            return self.names[self.ends.index(changed)]
        keys = [key for key in reversed(self.pair.keys) if key in changed]
        return f"{self.names[0]} with {some(keys, 2)} from {self.names[1]}"
