"""Virtual environments, kept by content: a large base, and a small overlay with what varies."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name, parse_wheel_filename

from driftbisect.cache.folders import BYTECODE, READY, hold
from driftbisect.environments.projects import Project
from driftbisect.environments.wheels import Sites, Wheels
from driftbisect.model.stack import Stack, is_url, name_of
from driftbisect.model.variant import Variant
from driftbisect.packages import uv
from driftbisect.packages.sources import PackageSources
from driftbisect.util import paths, progress
from driftbisect.util.text import count

# An overlay and its base each have this line, and the first to run marks `sys`.
_WITNESS = (
    "import os, sys; file = os.environ.get('DRIFTBISECT_WITNESS'); "
    "file and not hasattr(sys, 'witnessed') and exec(open(file).read(), {}); sys.witnessed = True\n"
)


@dataclass(frozen=True)
class Environment:
    root: Path
    base: Path | None = None

    @property
    def sites(self) -> list[Path]:
        return [site_packages(venv) for venv in (self.root, self.base) if venv]

    def packages(self) -> dict[str, metadata.Distribution]:
        found = metadata.distributions(path=list(map(str, self.sites)))
        return {canonicalize_name(package.name): package for package in found}

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    def variables(self) -> dict[str, str]:
        """The process environment, as if this one were activated."""
        return {
            **with_bytecode(),
            "PATH": os.pathsep.join([str(self.root / "bin"), *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self.root),
            # By default, every release would build its ops into one folder.
            "TORCH_EXTENSIONS_DIR": str(self.root / "extensions"),
        }


class Environments:
    def __init__(
        self,
        sources: PackageSources,
        wheels: Wheels,
        projects: Sequence[Project] = (),
    ) -> None:
        self._folder = paths.cache() / "environments"
        self._sources = sources
        self.wheels = wheels
        self.projects = projects

    def base(self, stack: Stack) -> Environment:
        """The stack alone, without the user's projects."""
        root = self._once(stack, lambda venv: self._install(venv, stack, stack))
        return Environment(root)

    def get(self, variant: Variant) -> Environment:
        """Install the variant if need be. Those that differ only in their overlay share a base."""
        stack, overlaid = variant.stack, variant.overlay
        if not overlaid and not self.projects:
            return self.base(stack)
        base = self.base(stack.without(*overlaid)).root
        alone = stack.without(*stack.without(*overlaid).versions)

        def build_overlay(venv: Path) -> None:
            self._install(venv, alone, stack, base)
            self._install_projects(venv, stack, base)
            line = f"import site; site.addsitedir({str(site_packages(base))!a})\n"
            (site_packages(venv) / "driftbisect-base.pth").write_text(line)
            for script in (base / "bin").iterdir():
                if script.is_file() and not (venv / "bin" / script.name).exists():
                    shutil.copy(script, venv / "bin")

        under = base, [project.digest for project in self.projects]
        return Environment(self._once(alone, build_overlay, under), base)

    def identity(self, stack: Stack) -> str:
        """Return a digest of all that would be installed for the stack, without installing it."""
        projects = [project.digest for project in self.projects]
        return paths.digest(self._sources.identity, stack.python, stack.pins, projects)

    def sites_without(self, stack: Stack, package: str) -> Sites:
        """Return the rest of the stack for a build of the package. It is installed only if used."""
        return lambda: self.base(stack.without(package)).sites

    def installed(self) -> set[str]:
        """The pins of every finished environment."""
        marks = self._folder.glob(f"*/{READY}")
        return {pin for mark in marks for pin in mark.read_text("utf-8").splitlines()}

    def _once(self, stack: Stack, fill: Callable[[Path], None], under: object = None) -> Path:
        """Only a finished environment is marked ready, so an interrupted one is built anew."""
        interpreter = self._sources.terms(stack.recipe).interpreter
        venv = self._folder / paths.digest(self._sources.identity, interpreter, stack.pins, under)
        hold(venv)
        with FileLock(venv.with_suffix(".lock")):
            if not (venv / READY).exists():
                shutil.rmtree(venv, ignore_errors=True)
                uv.create(venv, interpreter)
                fill(venv)
                (site_packages(venv) / "driftbisect-witness.pth").write_text(_WITNESS)
                (venv / "pins").write_text("\n".join(stack.pins), "utf-8")
                (venv / "pins").replace(venv / READY)
        return venv

    def _install(self, venv: Path, part: Stack, whole: Stack, *bases: Path) -> None:
        """What needs the rest of the stack in order to build comes last."""
        terms, sites = self._sources.terms(whole.recipe), list(map(site_packages, (venv, *bases)))
        what = part.pins[0] if len(part.pins) == 1 else count(len(part.pins), "package")
        with progress.doing(f"installing {what}"):
            asked = part.versions.keys() & set(map(name_of, whole.recipe.wanted))
            last = [name for name in sorted(asked) if self.wheels.is_for_torch(whole, name)]
            while True:
                try:
                    uv.install(venv, self._sources.pins(part.without(*last)), terms)
                    break
                except uv.BuildFailed as failure:
                    if failure.package not in part.without(*last).versions:
                        raise
                    last.append(failure.package)
            for name in last:
                if is_url(part.versions[name]):
                    uv.install(venv, [part.pin(name)], terms, sites)
                else:
                    uv.install(venv, [str(self.wheels.release(whole, name, lambda: sites))], terms)

    def _install_projects(self, venv: Path, stack: Stack, base: Path) -> None:
        """But not over a release that is under test."""
        sites = list(map(site_packages, (venv, base)))
        wheels = [self.wheels.project(project, stack, lambda: sites) for project in self.projects]
        tested = set(map(name_of, stack.recipe.overrides))
        others = [str(w) for w in wheels if parse_wheel_filename(w.name)[0] not in tested]
        uv.install(venv, others, self._sources.terms(stack.recipe))


def with_bytecode() -> dict[str, str]:
    """It makes importing torch four times faster. The prefix keeps it out of users' folders."""
    dropped = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return {**kept, "PYTHONPYCACHEPREFIX": str(paths.cache() / BYTECODE)}


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))
