"""Takes out of a file what --without names and, on a CPU, what must be compiled or needs a GPU."""

import re
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from driftbisect.machine.hardware import Hardware
from driftbisect.model import library
from driftbisect.model.stack import asked_version, is_url, name_of
from driftbisect.packages import gpu_only
from driftbisect.packages.index import AT_ONCE
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.lockfiles.declared import PROJECT
from driftbisect.packages.sources import PackageSources
from driftbisect.stacks.options import StackOptions

BY_HAND = "Left out, as asked"
NEEDS_A_GPU = "Left out, since there is no GPU"
COMPILED = "Left out, since they would have to be compiled"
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

    @property
    def names(self) -> list[str]:
        """The packages that are left out by their name, whatever requires them."""
        return list(filter(self.reason, [*self.without, *gpu_only.NAMES]))

    def reason(self, name: str) -> str | None:
        """Return why a package of this name is left out, if it is."""
        if name in self.without:
            return BY_HAND
        if self.on_cpu and name not in self.kept and gpu_only.by_name(name):
            return NEEDS_A_GPU
        return None

    def compiled(
        self, versions: Mapping[str, str], python: str, sources: PackageSources
    ) -> list[str]:
        """Return the packages that are left out because these releases must be compiled.

        A library under test stays, since it builds its extensions only when it needs them. So does
        a release that has wheels for some other Python.
        """
        if not self.on_cpu or sources.wheelhouse:
            return []
        names = [
            name
            for name in sorted(versions.keys() - {*self.kept, *library.find()})
            if not (is_url(versions[name]) or sources.is_from_host(name, versions[name]))
        ]
        sources.index.load(names)
        names = [name for name in names if not sources.index.release(name, versions[name]).compiled]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = pool.map(
                lambda n: sources.cached.is_an_extension(n, versions[n], python), names
            )
            return [name for name, is_one in zip(names, found, strict=True) if is_one]

    def apply(self, declared: DeclaredRequirements) -> None:
        """Move what is left out from the requirements to `left_out` and `unbuilt`."""
        for address in list(declared.unnamed):  # only a build would tell its package's name
            name = _repository_name(address)
            if why := self.reason(name):
                declared.unnamed.remove(address)
                declared.left_out[name], declared.unbuilt[name] = why, address
        reasons = {name: why for name in declared.requirements if (why := self.reason(name))}
        gone = reasons.keys() | declared.left_out.keys()
        needed = {*_reached(declared, PROJECT, gone), *gone, *self.kept}
        for user in gone:
            for name in (_reached(declared, user) - needed) & declared.requirements.keys():
                declared.brought_by[name] = declared.brought_by.get(name, frozenset()) | {user}
        for name, why in (reasons | dict.fromkeys(declared.brought_by, BROUGHT)).items():
            declared.left_out[name] = why
            declared.unbuilt[name] = asked_version(declared.requirements.pop(name))
        for limits in (declared.constraints, declared.overrides):
            for limit in [x for x in limits if x.name in declared.left_out or self.reason(x.name)]:
                limits.remove(limit)
                versions = [declared.unbuilt.get(limit.name), asked_version(limit)]
                declared.unbuilt[limit.name] = ",".join(dict.fromkeys(filter(None, versions)))


def _reached(declared: DeclaredRequirements, start: str, gone: Collection[str] = ()) -> set[str]:
    """Return all that a package of a lock file needs, if those that are `gone` need nothing."""
    reached = [start]
    for name in reached:
        if name not in gone:
            reached += declared.requires.get(name, frozenset()).difference(reached)
    return set(reached)


def _repository_name(address: str) -> str:
    path = urlsplit(address).path.partition("@")[0].rstrip("/")
    return canonicalize_name(re.sub(r"\.git$", "", path.rpartition("/")[2]))
