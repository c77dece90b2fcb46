"""Virtual environments, kept by content: a large base, and a small overlay with what varies."""

import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from . import uv
from .paths import digest
from .progress import Progress
from .stacks import Stack
from .supply import Supply
from .text import count

READY = "driftbisect-ready"


@dataclass(frozen=True)
class Environment:
    root: Path
    # Bytecode makes importing torch four times faster. This keeps it out of users' folders.
    bytecode: Path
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
        dropped = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
        return {
            **{name: value for name, value in os.environ.items() if name not in dropped},
            "PATH": os.pathsep.join([str(self.root / "bin"), *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self.root),
            "PYTHONPYCACHEPREFIX": str(self.bytecode),
            # By default, every release would build its ops into one folder.
            "TORCH_EXTENSIONS_DIR": str(self.root / "extensions"),
        }


class Environments:
    def __init__(self, folder: Path, supply: Supply, progress: Progress) -> None:
        self._folder = folder
        self._bytecode = folder / "bytecode"
        self._supply = supply
        self._progress = progress

    def get(self, stack: Stack, overlaid: Collection[str] = ()) -> Environment:
        """Stacks that differ only in the overlaid packages share a base."""
        if not overlaid:
            root = self._once(stack, lambda venv: self._install(venv, stack))
            return Environment(root, self._bytecode)
        base = self.get(stack.without(*overlaid)).root
        alone = stack.without(*stack.without(*overlaid).versions)

        def build_overlay(venv: Path) -> None:
            self._install(venv, alone, base)
            line = f"import site; site.addsitedir({str(site_packages(base))!a})\n"
            (site_packages(venv) / "driftbisect-base.pth").write_text(line)
            for script in (base / "bin").iterdir():
                if script.is_file() and not (venv / "bin" / script.name).exists():
                    shutil.copy(script, venv / "bin")

        return Environment(self._once(alone, build_overlay, base), self._bytecode, base)

    def _once(self, stack: Stack, fill: Callable[[Path], None], base: Path | None = None) -> Path:
        """Only a finished environment is marked ready, so an interrupted one is built anew."""
        interpreter = self._supply.terms(stack.recipe).interpreter
        venv = self._folder / digest(self._supply.identity, interpreter, stack.pins, base)
        with FileLock(venv.with_suffix(".lock")):
            if not (venv / READY).exists():
                shutil.rmtree(venv, ignore_errors=True)
                uv.create(venv, interpreter)
                fill(venv)
                (venv / READY).touch()
        return venv

    def _install(self, venv: Path, stack: Stack, *bases: Path) -> None:
        pins, terms = self._supply.pins(stack), self._supply.terms(stack.recipe)
        what = stack.pins[0] if len(pins) == 1 else count(len(pins), "package")
        with self._progress.doing(f"installing {what}"):
            try:
                uv.install(venv, pins, terms)
            except uv.BuildFailed as failure:
                # Some source releases import torch while they build, without declaring it.
                uv.install(venv, self._supply.pins(stack.without(failure.package)), terms)
                uv.install(venv, pins, terms, [site_packages(root) for root in (venv, *bases)])


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))
