"""Where a stack's Python and packages come from: the index or a wheelhouse, and the host."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from driftbisect.model.stack import Recipe, Stack, name_of
from driftbisect.packages import host_torch, uv
from driftbisect.packages.cached_index import CachedIndex
from driftbisect.packages.index import Index, Source
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.remote_index import RemoteIndex
from driftbisect.packages.wheelhouse import Wheelhouse
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.paths import digest


@functools.cache
def _remote(variables: uv.Variables) -> RemoteIndex:
    return RemoteIndex(uv.sources(variables))


class PackageSources:
    def __init__(
        self,
        python: str | None,
        host_python: str | None,
        wheelhouse: Path | None,
        overrides: tuple[str, ...],
        listings: Sequence[DeclaredRequirements],
        rerun: bool,
    ) -> None:
        """The listings are the user's own files, which may name indexes and a Python."""
        self._variables = uv.looking_in(
            list(dict.fromkeys(index for one in listings for index in one.indexes)),
            next((one.default_index for one in listings if one.default_index), None),
            list(dict.fromkeys(link for one in listings for link in one.links)),
        )
        self.host = host_torch.inspect(host_python) if host_python else None
        self.wheelhouse = Wheelhouse.open(wheelhouse) if wheelhouse else None
        source: Source = self.wheelhouse or CachedIndex(self.remote, trusting=not rerun)
        self.index = Index(source)
        self.identity = digest(source.identity, self.host and self.host.folder.name)
        named = next(filter(None, (listing.only_python for listing in listings)), None)
        self.python = self.host.python if self.host else python or named
        if python and python != self.python:
            raise UsageError(f"The host's torch is for Python {self.python}, not {python}.")
        self._overrides = overrides

    @property
    def remote(self) -> RemoteIndex:
        return _remote(self._variables)

    def lends(self, name: str, version: str) -> bool:
        return self.host is not None and self.host.versions.get(name) == version

    def pins(self, stack: Stack) -> list[str]:
        """What to hand to uv to install the stack."""
        return [
            self.host.requirement(name) if self.host and self.lends(name, v) else stack.pin(name)
            for name, v in sorted(stack.versions.items())
        ]

    def terms(self, recipe: Recipe) -> uv.Terms:
        interpreter = self.host.interpreter if self.host else uv.pythons()[recipe.python]
        overrides = (*self._overrides, *recipe.overrides)
        terms = uv.Terms(interpreter, recipe.as_of, recipe.prefer, overrides=overrides)
        if self.wheelhouse:
            later = self.wheelhouse.later_than(recipe.as_of) if recipe.as_of else []
            hidden = [f"{name}!={v}" for name, v in later if not self.lends(name, str(v))]
            terms = replace(terms, folders=(self.wheelhouse.folder,), offline=True)
            terms = replace(terms, constraints=tuple(hidden))
        else:
            terms = replace(terms, variables=self._variables)
        if self.host:
            preferred = set(map(name_of, recipe.prefer))
            lent = [f"{n}=={v}" for n, v in self.host.versions.items() if n not in preferred]
            terms = replace(
                terms,
                prefer=(*terms.prefer, *lent),
                folders=(*terms.folders, self.host.folder),
                lent=tuple(map(self.host.links, self.host.versions)),
                constraints=(*terms.constraints, self.host.requirement("torch")),
            )
        return terms

    def plain(self, versions: dict[str, str]) -> dict[str, str]:
        """uv names the host's torch by its wheel's address."""
        if self.host and "torch" in versions:
            return {**versions, "torch": self.host.versions["torch"]}
        return versions

    def require(self, requirements: Iterable[str]) -> None:
        """Say what is missing in plainer words than the resolver's."""
        wheels = self.wheelhouse.wheels() if self.wheelhouse else None
        for requirement in requirements:
            name, wanted = name_of(requirement), Requirement(requirement).specifier
            lent = self.host and self.host.versions.get(name)
            if lent and wanted.contains(lent, prereleases=True):
                continue
            if lent and name == "torch":
                raise UsageError(f"--host-torch holds torch at {lent}, and {requirement} does not.")
            if wheels is not None and not any(n == name and v in wanted for n, v in wheels):
                raise Unbuildable(f"{requirement} is not in the wheelhouse.")
