"""Takes out of a file what --without names and, on a CPU, what needs a GPU."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from driftbisect.machine.hardware import Hardware
from driftbisect.model.stack import asked_version, name_of
from driftbisect.packages import gpu_only
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.lockfiles.declared import PROJECT
from driftbisect.stacks.options import StackOptions

BY_HAND = "Left out, as asked"
NEEDS_A_GPU = "Left out, since there is no GPU"
BROUGHT = "Left out, since nothing else requires them"


@dataclass(frozen=True)
class LeftOut:
    without: Collection[str] = ()
    on_cpu: bool = True
    # The packages of --with and --override, which stay even if they need a GPU.
    kept: Collection[str] = ()

    @classmethod
    def chosen(cls, options: StackOptions, hardware: Hardware) -> "LeftOut":
        return cls(options.without, hardware.device == "cpu", set(map(name_of, options.extra)))

    def reason(self, name: str) -> str | None:
        """Return why a package of this name is left out, if it is."""
        if name in self.without:
            return BY_HAND
        if self.on_cpu and name not in self.kept and gpu_only.by_name(name):
            return NEEDS_A_GPU
        return None

    def of(self, declared: DeclaredRequirements) -> dict[str, str]:
        """Return why each of the file's requirements is left out. No index is asked."""
        reasons = {name: why for name in declared.requirements if (why := self.reason(name))}
        gone = reasons.keys() | declared.left_out.keys()
        brought = _reached(declared, set()) - _reached(declared, gone) - gone - set(self.kept)
        return reasons | dict.fromkeys(sorted(brought & declared.requirements.keys()), BROUGHT)

    def apply(self, declared: DeclaredRequirements) -> None:
        """Move what is left out from the requirements to `left_out` and `unbuilt`."""
        for address in list(declared.unnamed):  # only a build would tell its package's name
            name = _repository_name(address)
            if why := self.reason(name):
                declared.unnamed.remove(address)
                declared.left_out[name], declared.unbuilt[name] = why, address
        for name, why in self.of(declared).items():
            declared.left_out[name] = why
            declared.unbuilt[name] = asked_version(declared.requirements.pop(name))
        for limits in (declared.constraints, declared.overrides):
            for limit in [x for x in limits if x.name in declared.left_out or self.reason(x.name)]:
                limits.remove(limit)
                versions = [declared.unbuilt.get(limit.name), asked_version(limit)]
                declared.unbuilt[limit.name] = ",".join(dict.fromkeys(filter(None, versions)))


def _reached(declared: DeclaredRequirements, gone: Collection[str]) -> set[str]:
    """Return the packages of a lock file that the project needs, if those that are `gone` don't."""
    reached = [PROJECT]
    for name in reached:
        if name not in gone:
            reached += declared.requires.get(name, frozenset()).difference(reached)
    return set(reached)


def _repository_name(address: str) -> str:
    path = urlsplit(address).path.partition("@")[0].rstrip("/")
    return canonicalize_name(re.sub(r"\.git$", "", path.rpartition("/")[2]))
