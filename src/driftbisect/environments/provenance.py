"""Proves from a recording that a run imported the stack's packages, and no other copy of them."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from driftbisect.environments.environment import NotTheStack
from driftbisect.environments.recording import Recording
from driftbisect.model.result import Imported
from driftbisect.util import paths
from driftbisect.util.text import some

# Some wheels install such folders by accident. A project's own are no copy of those.
_COMMON_NAMES = frozenset(
    {"benchmarks", "config", "data", "docs", "examples", "scripts", "src", "test", "tests"}
    | {"tools", "utils", "sitecustomize", "usercustomize"}
)
_USE_PLAIN_PYTHON = (
    "Start plain `python`, without `uv run`, `conda run`, a full path or an environment of yours. "
    "Add a program such as pytest to the stack with --with."
)


class Provenance:
    """Ask it at any time during the run, or after it."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._stack = recording.environment.variant.stack
        self._packages = recording.environment.packages()
        self._folders = tuple(f"{folder}/" for folder in recording.package_folders)
        # The packages whose releases are being told apart, or else those that were asked for.
        self._varied = recording.environment.variant.overlay & self._stack.versions.keys()
        self._tested = sorted(self._varied or self._stack.main_pins)
        self._projects = self._packages.keys() - self._stack.versions.keys()
        self._files_of = functools.cache(self._read_record)
        self._hidden_by = functools.cache(self._find_hidden_package)
        self._modules_of = functools.cache(self._list_modules)
        self._version_of = functools.cache(lambda name: self._packages[name].version)

    def verify(self) -> list[str]:
        """Raise an error if the packages under test are not what ran. Return any lesser doubts."""
        for _, python in self._recording.events("pip"):
            raise NotTheStack(
                f"The run started pip with {python} to install or remove packages, and was "
                "stopped. Leave that step out, and add the packages with --with or --from."
            )
        return [*self._copies(), *self._other_pythons()]

    def imported(self) -> dict[str, Imported]:
        """Return the version and the place of each main package that came from the stack."""
        found = {}
        for name in sorted({*self._tested, *self._stack.main_pins}):
            for module, place in self._places("import"):
                if module in self._modules_of(name) and place.startswith(self._folders):
                    in_cache = place.removeprefix(f"{paths.cache()}/")
                    found[name] = Imported(version=self._version_of(name), place=in_cache)
                    break
        return found

    def never_imported(self, packages: Collection[str]) -> list[str]:
        """Return the packages, if the run has imported none of them."""
        imported = {module for module, _ in self._places("import", "namespace")}
        imported |= {module for module, place in self._places("other import") if place}
        for name in packages:
            # NVIDIA's libraries are loaded by compiled code, and not by an import.
            if self._modules_of(name) & imported or name.startswith("nvidia-"):
                return []
        return sorted(packages)

    def scripts_in_other_pythons(self) -> list[str]:
        """Return the scripts that other Pythons ran, with their own copy of a tested package."""
        programs = {program for _, program in self._recording.events("other program")}
        scripts = [one for one in programs if one.endswith(".py") or one in ("-c", "-m")]
        return sorted(scripts) if self._other_pythons() else []

    def require_the_stacks_python(self) -> None:
        """Raise an error if the run has started some Python, and never the stack's."""
        if self._recording.events("other python") and not self._recording.events("python"):
            raise NotTheStack(
                f"The run started {self._others()} and never the stack's Python, so no release "
                f"was tested. {_USE_PLAIN_PYTHON}"
            )

    def _copies(self) -> list[str]:
        """Look for modules that took the place of the stack's."""
        doubts = {}
        for module, place in self._places("import"):
            name = self._hidden_by(module, place)
            if not name:
                continue
            fact = f"{module} was imported from {place}, and not from {self._stack.pin(name)}"
            # A project may have a datasets.py of its own, and also list that package.
            may_be_unrelated = len(self._tested) > 1 and f"{Path.cwd()}/" in place
            if name in self._tested and not may_be_unrelated:
                raise NotTheStack(
                    f"{fact}, so that release was not tested. Rename the copy, or keep it out of "
                    "PYTHONPATH, sys.path and your project's wheel."
                )
            doubts[name] = (
                f"{module} was imported from {place}, so the stack's {name} was not tested."
            )
        return list(doubts.values())

    def _other_pythons(self) -> list[str]:
        """Look for a package under test that some other Python imported, or failed to."""
        doubts = {}
        own = {module for module, _ in self._places("import")}
        for module, place in self._places("other import"):
            is_tested = any(module in self._modules_of(name) for name in self._tested)
            if not is_tested or place.startswith(self._folders):
                continue
            what = f"imported {place}" if place else f"has no {module}"
            fact = f"The run started {self._others()}, which is not the stack's Python and {what}."
            if module not in own and (place or self.never_imported(self._varied)):
                raise NotTheStack(f"{fact} So no release was tested. {_USE_PLAIN_PYTHON}")
            if place:
                doubts[module] = f"{fact} That part of the run tested no release."
        return list(doubts.values())

    def _others(self) -> str:
        return some(sorted({python for _, python in self._recording.events("other python")}))

    def _places(self, *kinds: str) -> list[tuple[str, str]]:
        """Return each module with its file, which is empty for one that was not found."""
        events = self._recording.events(*kinds)
        return list(dict.fromkeys((module, place) for _, module, place in events))

    def _find_hidden_package(self, module: str, place: str) -> str | None:
        """Return the stack's package that has this module, if `place` is not that package's."""
        if not place or place.startswith(f"{paths.CHECKS}/"):
            return None
        if place.startswith(self._folders) or os.path.realpath(place).startswith(self._folders):
            # The wheel of the user's project may hold a copy, and install it over the release.
            path = place.rpartition("/site-packages/")[2]
            if not any(path in self._files_of(project) for project in self._projects):
                return None
            return next((name for name in self._varied if module in self._modules_of(name)), None)

        if module.partition(".")[0] in _COMMON_NAMES or not self._may_be_installed(module):
            return None
        prefixes = tuple(module.replace(".", "/") + ending for ending in "/.")
        for name in [*self._tested, *sorted(self._stack.versions)]:
            if any(file.startswith(prefixes) for file in self._files_of(name)):
                return name
        return None

    def _may_be_installed(self, module: str) -> bool:
        """A quick test, which saves reading every RECORD for each of the user's own modules."""
        *parents, name = module.split(".")
        places = [Path(folder, *parents) for folder in self._folders]
        return any(place.is_dir() and any(place.glob(f"{name}*")) for place in places)

    def _list_modules(self, name: str) -> set[str]:
        """Return the package's top-level modules."""
        tops = {file.partition("/")[0].partition(".")[0] for file in self._files_of(name)}
        return tops - _COMMON_NAMES - {""}

    def _read_record(self, name: str) -> set[str]:
        """Return the package's files of code, as paths under site-packages."""
        record = self._packages[name].read_text("RECORD") if name in self._packages else None
        files = (line.partition(",")[0] for line in (record or "").splitlines())
        code = {file for file in files if file.endswith((".py", ".so"))}
        # Without a list of its files, a package is taken to be imported by its own name.
        return code or {f"{name.replace('-', '_')}/__init__.py"}
