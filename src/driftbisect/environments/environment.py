"""An environment is a stack that is installed on disk."""

import ast
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from driftbisect.cache.folders import BYTECODE
from driftbisect.environments import integrity
from driftbisect.machine.variables import build_flags
from driftbisect.model.variant import Variant
from driftbisect.util import paths
from driftbisect.util.errors import Error
from driftbisect.util.text import some

# The file that loads the startup hook.
HOOK = Path(__file__).with_name("startup") / "path" / "sitecustomize.py"
_ADDS_A_FOLDER = re.compile(r"import site; site\.addsitedir\(('.*'|\".*\")\)$")


class NotTheStack(Error):
    """Something other than the stack ran, so the result says nothing about any release."""


@dataclass(frozen=True)
class Environment:
    variant: Variant
    root: Path
    # Where the root holds only the packages that vary, the environment with all the others.
    base: Path | None = None
    # For the root and the base, their files as they were installed.
    manifests: Mapping[Path, integrity.Manifest] = field(default_factory=dict, repr=False)

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def sites(self) -> list[Path]:
        """The site-packages folders."""
        return [site_packages(venv) for venv in (self.root, self.base) if venv]

    def package_folders(self) -> list[Path]:
        """Return the site-packages folders, and those that their .pth files add to the path."""
        folders = self.sites
        for file in [file for site in self.sites for file in site.glob("*.pth")]:
            for line in file.read_text("utf-8", "replace").splitlines():
                if added := _ADDS_A_FOLDER.match(line):
                    folders.append(Path(ast.literal_eval(added[1])))
                elif line.strip() and not line.startswith(("#", "import ", "import\t")):
                    folders.append(Path(os.path.normpath(file.parent / line.rstrip())))
        return list(dict.fromkeys(folders))

    def packages(self) -> dict[str, metadata.Distribution]:
        """Return the installed packages by name."""
        found: dict[str, metadata.Distribution] = {}
        for site in reversed(self.sites):
            found |= packages_in(site)
        return found

    def variables(self) -> dict[str, str]:
        """Return the tool's environment variables, as they would be with this one activated."""
        flags = build_flags()
        extensions = f"extensions-{paths.digest(flags)}" if flags else "extensions"
        return {
            **with_bytecode(),
            **dict(self.variant.variables),
            "PATH": os.pathsep.join([str(self.root / "bin"), *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self.root),
            # By default, every release would build its ops into one folder.
            "TORCH_EXTENSIONS_DIR": str(self.root / extensions),
        }

    def unshare(self) -> None:
        """Make sure that an edit to a file of this environment reaches no other environment."""
        for venv in self.manifests:
            integrity.unshare(venv)

    def require_unchanged(self) -> None:
        """Raise an error if the files are no longer those that were installed."""
        for venv, manifest in self.manifests.items():
            if changed := integrity.changes(venv, manifest):
                names = [path.rpartition("site-packages/")[2] for path in changed]
                raise NotTheStack(
                    f"The environment {venv} changed during the run: {some(names)}. So the result "
                    "is not that of the stack. A command must not install, remove or edit "
                    "packages: add what it needs with --with. The environment will be rebuilt."
                )


def with_bytecode() -> dict[str, str]:
    """Return the tool's environment variables, with those that load the startup hook.

    The hook keeps bytecode in the tool's cache, and so out of the user's folders.
    """
    dropped = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    bytecode = paths.cache() / BYTECODE
    return {**kept, "DRIFTBISECT_HOOK": str(HOOK), "DRIFTBISECT_BYTECODE": str(bytecode)}


def packages_in(site: Path) -> dict[str, metadata.Distribution]:
    """Return the packages in a site-packages folder, by name."""
    return {
        canonicalize_name(folder.name.partition("-")[0]): metadata.Distribution.at(folder)
        for folder in site.glob("*.dist-info")
    }


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))
