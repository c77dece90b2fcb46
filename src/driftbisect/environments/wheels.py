"""Builds wheels, and keeps each by its source, its torch and the compilers.

uv keeps what it builds by the source alone, so an extension would reach a stack with another torch.
"""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from driftbisect.cache.folders import hold
from driftbisect.environments.projects import Project, unpack
from driftbisect.machine.hardware import Hardware
from driftbisect.machine.variables import build_flags
from driftbisect.model.stack import Stack, is_url
from driftbisect.packages import checkouts, uv
from driftbisect.packages.sources import PackageSources
from driftbisect.util import paths, progress
from driftbisect.util.errors import Unbuildable

# Returns the folders with the rest of the stack, and installs it if need be.
Sites = Callable[[], Sequence[Path]]
# Provides a source tree that a build may write into.
Source = Callable[[], contextlib.AbstractContextManager[Path]]
_NEEDS_TORCH = {
    "setup.py": re.compile(rb"^(import|from) torch\b", re.M),
    "pyproject.toml": re.compile(rb"""^requires *= *\[[^]]*["']torch(?![\w-])""", re.M),
}


class Wheels:
    def __init__(self, sources: PackageSources, hardware: Hardware) -> None:
        self._sources, self._hardware = sources, hardware

    @property
    def toolchain(self) -> str:
        """A digest of all that a wheel depends on, besides its source and its stack."""
        capability = [gpu.capability for gpu in self._hardware.gpus[:1]]
        return paths.digest(self._hardware.compilers, capability, build_flags())

    def is_for_torch(self, stack: Stack, name: str) -> bool:
        """Return whether the release has no wheel, and its source needs torch to build."""
        version = stack.versions[name]
        if "torch" not in stack.versions or self._sources.wheelhouse or is_url(version):
            return False
        if any(self._folder(stack, self._source_of(stack, name)).glob("*.whl")):
            return True
        if self._sources.is_from_host(name, version):
            return False
        files = self._sources.remote.installable(name, version, stack.python, stack.recipe.as_of)
        if [file.package_type for file in files] != ["sdist"]:
            return False
        with self._unpacked(stack, name) as source:
            return needs_torch(source)

    def release(self, stack: Stack, name: str, sites: Sites) -> Path:
        """Return the wheel of the stack's release of this package."""
        title = f"{name} {stack.versions[name]}"
        identity = self._source_of(stack, name)
        return self.wheel(title, identity, lambda: self._unpacked(stack, name), stack, sites)

    def project(self, project: Project, stack: Stack, sites: Sites) -> Path:
        """Return the wheel of a project of the user's."""
        if project.path.suffix == ".whl":
            return project.path
        # The copy has no git history to take a version from.
        pretend = (("SETUPTOOLS_SCM_PRETEND_VERSION", "0"), ("PDM_BUILD_SCM_VERSION", "0"))
        title = checkouts.in_work_tree(project.path).name
        return self.wheel(title, project.digest, project.copy, stack, sites, pretend)

    def wheel(
        self,
        title: str,
        identity: str,
        source: Source,
        stack: Stack,
        sites: Sites,
        variables: uv.Variables = (),
    ) -> Path:
        """Return the wheel of the source that `identity` stands for, building it only once."""
        folder = self._folder(stack, identity)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not any(folder.glob("*.whl")):
                with source() as tree, tempfile.TemporaryDirectory(dir=folder) as scratch:
                    options = self._sources.uv_options(stack.recipe)
                    options = replace(options, variables=(*options.variables, *variables))
                    wheel = self._build(title, tree, Path(scratch), stack, options, sites)
                    wheel.replace(folder / wheel.name)
        return next(folder.glob("*.whl"))

    def _build(
        self,
        title: str,
        source: Path,
        folder: Path,
        stack: Stack,
        options: uv.Options,
        sites: Sites,
    ) -> Path:
        torch = stack.versions.get("torch")
        if torch and not self._sources.host:
            options = replace(options, constraints=(*options.constraints, stack.pin("torch")))
        uses_torch = torch and needs_torch(source)
        if uses_torch:
            progress.say(
                f"Building {title} from source against torch {torch}. "
                "That can take long, and is done once."
            )
        else:
            progress.say(f"Building {title} from source.")
        with progress.doing(f"building {title}"):
            if not uses_torch:
                # Some sources import other packages while they build, without declaring them.
                with contextlib.suppress(Unbuildable):
                    return uv.build(source, folder, options)
            return uv.build(source, folder, options, sites())

    def _source_of(self, stack: Stack, name: str) -> str:
        """Return what tells the release's source from any other."""
        alone = replace(stack, versions={name: stack.versions[name]})
        return " ".join([stack.pin(name), *self._sources.files_on_this_machine(alone).values()])

    def _folder(self, stack: Stack, identity: str) -> Path:
        torch = [pin for pin in stack.pins if re.match(r"torch[= ]|nvidia-cuda-runtime", pin)]
        machine = self._hardware.compilers, [gpu.capability for gpu in self._hardware.gpus[:1]]
        key = identity, stack.python, torch, machine, build_flags()
        hold(folder := paths.cache() / "builds" / paths.digest(self._sources.identity, *key))
        return folder

    @contextlib.contextmanager
    def _unpacked(self, stack: Stack, name: str) -> Iterator[Path]:
        remote, version = self._sources.remote, stack.versions[name]
        files = remote.installable(name, version, stack.python, stack.recipe.as_of)
        if not files:
            raise Unbuildable(f"{stack.pin(name)} has no file for Python {stack.python}.")
        with tempfile.TemporaryDirectory(prefix="driftbisect-") as scratch:
            yield unpack(remote.download(files[0], Path(scratch)), Path(scratch, "source"))


def needs_torch(source: Path) -> bool:
    """Return whether the source imports or requires torch in order to build."""
    files = {source / name: pattern for name, pattern in _NEEDS_TORCH.items()}
    return any(file.is_file() and files[file].search(file.read_bytes()) for file in files)
