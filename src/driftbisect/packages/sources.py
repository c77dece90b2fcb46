"""Where a stack's Python and packages come from: indexes or a wheelhouse, and --host-torch."""

import copy
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from driftbisect.model.stack import ANY, Recipe, Stack, is_project, is_url, name_of, unpinned
from driftbisect.packages import host_torch, local_files, locations, settings, uv
from driftbisect.packages.cached_index import CachedIndex
from driftbisect.packages.index import Index, ReleaseSource
from driftbisect.packages.locations import IndexEntry, Locations, local_path
from driftbisect.packages.lockfiles import DeclaredRequirements
from driftbisect.packages.remote_index import RemoteIndex, with_hash
from driftbisect.packages.wheelhouse import Wheelhouse
from driftbisect.util.errors import Unbuildable, UsageError
from driftbisect.util.paths import digest

# The cells of a matrix share what they have read from an index.
_remote = functools.cache(RemoteIndex)


class PackageSources:
    def __init__(
        self,
        python: str | None,
        host_python: str | None,
        wheelhouse: Path | None,
        overrides: tuple[str, ...],
        files: Sequence[DeclaredRequirements],
        rerun: bool,
        without: tuple[str, ...] = (),
    ) -> None:
        """`files` are the user's own, which may name indexes and a Python."""
        self.settings = settings.read()
        self.host = host_torch.inspect(host_python) if host_python else None
        self.wheelhouse = Wheelhouse.open(wheelhouse) if wheelhouse else None
        # The Python of every stack, whatever its file says.
        self.forced_python = self.host.python if self.host else python
        if python and python != self.forced_python:
            raise UsageError(f"The host's torch is for Python {self.forced_python}, not {python}.")
        named = next((file.only_python for file in files if file.only_python), None)
        # The Python of a stack that has none of its own.
        self.python = self.forced_python or named
        self._overrides, self._rerun = overrides, rerun
        # The packages that no stack has, whatever requires them.
        self.without = without
        self._for_files: dict[Locations, PackageSources] = {}
        each = [(self._in_effect(file), file.requirements) for file in files]
        self._look_in(locations.union(each) if each else self._in_effect(None))

    def for_file(self, file: DeclaredRequirements | None) -> "PackageSources":
        """Return the sources that this file has alone, without those of the command's others."""
        if self.wheelhouse or self._in_effect(file) == self.remote.locations:
            return self
        places = self._in_effect(file)
        if places not in self._for_files:
            self._for_files[places] = copy.copy(self)
            self._for_files[places]._look_in(places)
        return self._for_files[places]

    def variables_for_files(self) -> dict[str, str]:
        """Return the variables that give a command without the user's files their indexes."""
        if self.wheelhouse:
            return {}
        return locations.as_variables(self.remote.locations, self._in_effect(None))

    def is_from_host(self, name: str, version: str) -> bool:
        """Return whether this release comes from the Python of --host-torch."""
        return self.host is not None and self.host.versions.get(name) == version

    def host_meets(self, requirement: Requirement) -> bool:
        """Return whether the Python of --host-torch has a release that meets the requirement."""
        version = self.host and self.host.versions.get(canonicalize_name(requirement.name))
        return bool(version and requirement.specifier.contains(version, prereleases=True))

    def files_on_this_machine(self, stack: Stack) -> dict[str, str]:
        """Return a digest for each package that is installed from a file on this machine.

        Unlike a published file, that can be built again under the same name.
        """
        wheels, found = self.wheelhouse.wheels() if self.wheelhouse else {}, {}
        for name, version in sorted(stack.versions.items()):
            if is_url(version):
                path = None if "#" in version else local_path(version)
                files = [path] if path and path.is_file() else []
            elif self.wheelhouse:
                files = [
                    self.wheelhouse.folder / w for w in wheels.get((name, Version(version)), [])
                ]
            else:
                files = self.remote.on_this_machine(name, version)
            if files:
                found[name] = digest(list(map(local_files.fingerprint, files)))
        return found

    def pins(self, stack: Stack) -> list[str]:
        """Return what to hand to uv to install the stack."""
        return [
            self.host.requirement(name)
            if self.host and self.is_from_host(name, v)
            else stack.pin(name)
            for name, v in sorted(stack.versions.items())
        ]

    def uv_options(self, recipe: Recipe) -> uv.Options:
        """Return the options with which uv resolves or installs the recipe."""
        interpreter = self.host.interpreter if self.host else uv.pythons()[recipe.python]
        left_out = sorted({*self.without, *recipe.without} - set(map(name_of, recipe.wanted)))
        options = uv.Options(
            interpreter,
            recipe.as_of,
            prefer=tuple(pin for pin in recipe.prefer if not is_project(pin)),
            constraints=tuple(r for r in recipe.constraints if name_of(r) not in left_out),
            overrides=tuple(
                r for r in (*self._overrides, *recipe.overrides) if name_of(r) not in left_out
            ),
            excludes=tuple(name for name, _ in recipe.local),
            left_out=tuple(left_out),
        )
        if self.wheelhouse:
            later = self.wheelhouse.later_than(recipe.as_of) if recipe.as_of else []
            hidden = [f"{name}!={v}" for name, v in later if not self.is_from_host(name, str(v))]
            offline = Locations(links=(self.wheelhouse.folder.as_uri(),), no_index=True)
            options = replace(
                options, locations=offline, constraints=(*options.constraints, *hidden)
            )
        else:
            options = replace(
                options,
                locations=self.remote.locations,
                undated_indexes=self.remote.undated_indexes,
                index_of=self._index_of,
            )
        if self.host:
            preferred = set(map(name_of, recipe.prefer))
            hosts = [f"{n}=={v}" for n, v in self.host.versions.items() if n not in preferred]
            options = replace(
                options,
                prefer=(*options.prefer, *hosts),
                locations=options.locations.over(Locations(links=(self.host.folder.as_uri(),))),
                host_folders=tuple(map(self.host.links, self.host.versions)),
                constraints=(*options.constraints, self.host.requirement("torch")),
            )
        return options

    def resolve(self, recipe: Recipe, build_with: Sequence[Path] = ()) -> Stack:
        """Ask uv for the recipe's stack. Builds can import the packages in `build_with`."""
        options, by_file = self.uv_options(recipe), {}
        # uv forgets the index of a package that it overrides, so it is given the file instead.
        for override in filter(options.index_of, options.overrides):
            release = self.index.newest(override, recipe.as_of)
            by_file[release.package] = str(release.version)
            url = self.file_url(release.package, str(release.version), recipe)
            others = [other for other in options.overrides if other != override]
            options = replace(options, overrides=(*others, f"{unpinned(override)} @ {url}"))

        while True:
            resolution = uv.resolve(recipe.wanted, options, build_with)
            undated = self._from_undated_places(resolution)
            too_new = self._too_new(resolution, undated, recipe)
            if set(too_new) <= set(options.constraints):
                break
            options = replace(options, constraints=(*options.constraints, *too_new))

        versions = resolution.versions
        versions |= {name: version for name, version in by_file.items() if name in versions}
        if self.host and "torch" in versions:  # uv gives the address of its wheel
            versions["torch"] = self.host.versions["torch"]
        unbuilt = dict.fromkeys(resolution.left_out, ANY)
        return Stack(recipe, versions, undated=tuple(undated), unbuilt=unbuilt)

    def file_url(self, name: str, version: str, recipe: Recipe) -> str:
        """Return the address of the file that would be installed for a release."""
        files = self.remote.installable(name, version, recipe.python, None)
        if not files:
            raise Unbuildable(f"{name}=={version} has no file for Python {recipe.python}.")
        return with_hash(files[0])

    def require(self, requirements: Iterable[str]) -> None:
        """Refuse what the host's torch or the wheelhouse rules out, in plainer words than uv's."""
        wheels = self.wheelhouse.wheels() if self.wheelhouse else None
        for requirement in requirements:
            name, wanted = name_of(requirement), Requirement(requirement).specifier
            if name in self.without:
                raise UsageError(f"{requirement} is needed, and --without leaves it out.")
            if self.host_meets(Requirement(requirement)):
                continue
            hosts = self.host and self.host.versions.get(name)
            if hosts and name == "torch":
                raise UsageError(
                    f"--host-torch holds torch at {hosts}, and {requirement} does not."
                )
            if wheels is not None and not any(n == name and v in wanted for n, v in wheels):
                raise Unbuildable(f"{requirement} is not in the wheelhouse.")

    def _in_effect(self, file: DeclaredRequirements | None) -> Locations:
        return locations.in_effect(file.locations if file else Locations(), self.settings.locations)

    def _look_in(self, places: Locations) -> None:
        self.remote = _remote(places)
        self.cached = CachedIndex(self.remote, not self._rerun)
        source: ReleaseSource = self.wheelhouse or self.cached
        self.index = Index(source)
        self.identity = digest(source.identity, self.host and self.host.folder.name)

    def _index_of(self, requirement: str) -> IndexEntry | None:
        """Return the index that the package is tied to, or the fallback that alone can serve it."""
        places = self.remote.locations
        if not (places.ties or places.fallbacks) or is_url(requirement):
            return None
        name = name_of(requirement)
        if self.host and name in self.host.versions:
            return None
        fallback = self.index.fallback_for(requirement)
        serving = (entry for entry in places.fallbacks if entry.url == fallback)
        return places.tied_index(name) or next(serving, None)

    def _from_undated_places(self, resolution: uv.Resolution) -> list[str]:
        """List the packages that uv took from a place to which it applies no date."""
        if self.wheelhouse:
            return []
        places = self.remote.locations
        dated = {entry.url for entry in places.entries if not (entry.fallback or entry.flat)}
        dated -= self.remote.undated_indexes([])
        return [
            name
            for name, version in resolution.versions.items()
            if not (is_url(version) or self.is_from_host(name, version))
            and _as_url(resolution.found_in.get(name, "")) not in dated
        ]

    def _too_new(self, resolution: uv.Resolution, undated: list[str], recipe: Recipe) -> list[str]:
        """Rule out undated copies of releases that, by another index, are too late."""
        if not recipe.as_of:
            return []
        self.index.load(undated)
        constraints = []
        for name in undated:
            late = self.index.later_than(name, recipe.as_of)
            asked = [Requirement(r).specifier for r in recipe.wanted if name_of(r) == name]
            earlier = [r for r in self.index.releases(name) if r.version not in late]
            has_choice = any(all(r.version in wanted for wanted in asked) for r in earlier)
            if has_choice and resolution.versions[name] in map(str, late):
                constraints += [f"{name}!={version}" for version in late]
        return constraints


def _as_url(place: str) -> str:
    return locations.address(place, Path.cwd())
