"""The packages that differ between two stacks as an axis. A point is the set upgraded so far."""

import re
from dataclasses import dataclass

from driftbisect.environments.venvs import Environments
from driftbisect.model.stack import Pair
from driftbisect.model.variant import Variant
from driftbisect.stacks.partial_upgrades import PartialUpgrades, Upgraded, changed_packages
from driftbisect.util.text import some

# They look for each other's libraries in one folder, so they stay together in the base.
_TORCH_AND_CUDA = re.compile(r"torch$|triton|nvidia-|cuda-")


def overlay_for(stacks: Pair) -> frozenset[str]:
    """Return the packages to keep out of the base that both stacks share."""
    return frozenset(name for name in changed_packages(stacks) if not _TORCH_AND_CUDA.match(name))


@dataclass(frozen=True)
class PackageAxis:
    upgrades: PartialUpgrades
    # What the user called the old stack and the new.
    names: tuple[str, str]
    overlay: frozenset[str]

    @classmethod
    def between(
        cls, stacks: Pair, names: tuple[str, str], environments: Environments
    ) -> "PackageAxis":
        """Install both stacks, to read which of their packages require which."""
        overlay = overlay_for(stacks)
        installed = [environments.get(Variant(stack, overlay)).packages() for stack in stacks]
        return cls(PartialUpgrades(stacks, installed), names, overlay)

    @property
    def ends(self) -> tuple[Upgraded, Upgraded]:
        return Upgraded(), self.upgrades.changed

    def variant(self, upgraded: Upgraded) -> Variant:
        return Variant(self.upgrades.stack(upgraded), self.overlay)

    def label(self, upgraded: Upgraded) -> str:
        if upgraded in self.ends:
            return self.names[self.ends.index(upgraded)]
        names = [name for name in reversed(self.upgrades.order()) if name in upgraded]
        return f"{self.names[0]} with {some(names, 2)} from {self.names[1]}"
