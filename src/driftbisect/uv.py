"""The only module that talks to uv."""

import functools
import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from .errors import MachineError, Unbuildable
from .processes import Process
from .stacks import Recipe, name_of
from .text import last_lines

_MACHINE = re.compile(
    r"error sending request|HTTP status (server|client) error|Failed to fetch|timed out"
    r"|Failed to download `|No space left on device|Disk quota exceeded|network was disabled"
)
_BUILD = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)==([^`]+)`")


class BuildFailed(Unbuildable):
    def __init__(self, message: str, package: str, version: str) -> None:
        super().__init__(message)
        self.package = canonicalize_name(package)
        self.version = version


@dataclass(frozen=True)
class Sources:
    """Where uv is set to look: indexes in the order that it tries them, and flat lists of files."""

    indexes: list[str]
    links: list[str]


def sources() -> Sources:
    emit = ["--emit-index-url", "--emit-find-links", "--offline", "--no-header"]
    lines = [line.strip().partition(" ") for line in _uv("pip", "compile", "-", *emit)]

    def values(flag: str) -> list[str]:
        return [value for name, _, value in lines if name == flag]

    return Sources(values("--extra-index-url") + values("--index-url"), values("--find-links"))


@functools.cache
def pythons() -> dict[str, str]:
    """The path of each installed CPython, by X.Y. pyenv's inactive versions are among them."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    usual = os.environ.get("UV_PYTHON_SEARCH_PATH") or os.environ.get("PATH", "")
    folders = [*usual.split(os.pathsep), *map(str, sorted(pyenv.glob("versions/*/bin")))]
    search = os.pathsep.join(folder for folder in folders if Path(folder) != pyenv / "shims")
    arguments = ["python", "list", "cpython", "--only-installed", "--output-format", "json"]
    found: dict[str, str] = {}
    for python in json.loads("".join(_uv(*arguments, UV_PYTHON_SEARCH_PATH=search))):
        if python["variant"] == "default":
            minor = "{major}.{minor}".format(**python["version_parts"])
            found.setdefault(minor, str(Path(python["path"]).resolve()))
    return found


def install_python(minor: str) -> None:
    _uv("python", "install", "--no-bin", minor)
    pythons.cache_clear()


def resolve(recipe: Recipe, build_with: Sequence[Path] = ()) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        wanted, pins = Path(folder, "wanted.in"), Path(folder, "pins.txt")
        wanted.write_text("\n".join(recipe.requirements), "utf-8")
        # uv keeps the pins that it finds in its output file wherever it can.
        pins.write_text("\n".join(recipe.prefer), "utf-8")
        files = [str(wanted), "--output-file", str(pins), "--no-header", "--no-annotate"]
        python = ["--python", pythons()[recipe.python]]
        _uv("pip", "compile", *files, *python, *_cutoff(recipe.as_of), **_visible(build_with))
        lines = pins.read_text("utf-8").splitlines()
    found = [re.match(r"(\w\S*?)(?:==| @ )(\S+)", line) for line in lines]
    return {name_of(match[1]): match[2] for match in found if match}


def create(venv: Path, python: str) -> None:
    # Relocatable scripts start the python beside them, so an overlay can copy its base's.
    _uv("venv", "--clear", "--relocatable", "--no-project", "--python", pythons()[python], venv)


def install(
    venv: Path, pins: Sequence[str], as_of: datetime | None, build_with: Sequence[Path] = ()
) -> None:
    """The cutoff gives source releases the build tools of their day."""
    if pins:
        target = ["--no-deps", "--python", f"{venv}/bin/python"]
        _uv("pip", "install", *target, *_cutoff(as_of), *pins, **_visible(build_with))


def _cutoff(as_of: datetime | None) -> list[str]:
    return ["--exclude-newer", as_of.isoformat()] if as_of else []


def _visible(folders: Sequence[Path]) -> dict[str, str]:
    """Lets a build import packages that it needs but does not declare."""
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def _uv(*arguments: str | Path, **env: str) -> list[str]:
    command = [find_uv_bin(), "--color", "never", *arguments]
    with Process(command, {**os.environ, "UV_NO_WRAP": "1", **env}, answers=True) as process:
        lines = list(process.answers())
        code = process.wait()
    if code == 0:
        return lines
    message = last_lines(process.log, 30)
    if code != 1 or _MACHINE.search(process.log):
        raise MachineError(f"uv failed:\n{message}")
    if build := _BUILD.search(process.log):
        headline = f"{build[1]} {build[2]} does not build"
        raise BuildFailed(f"{headline}:\n{message}", build[1], build[2])
    raise Unbuildable(message)
