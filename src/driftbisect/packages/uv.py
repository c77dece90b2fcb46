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

from driftbisect.machine.processes import Process
from driftbisect.model.stack import name_of
from driftbisect.util.errors import MachineError, Unbuildable
from driftbisect.util.text import last_lines

_MACHINE = re.compile(
    r"error sending request|HTTP status (server|client) error|Failed to fetch|timed out"
    r"|Failed to download `|No space left on device|Disk quota exceeded|network was disabled"
)
_BUILD = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)(?:==| @ )([^`]+)`")
Variables = tuple[tuple[str, str], ...]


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
    # Whether a version that one index lacks is looked for on the next.
    merged: bool = False


@dataclass(frozen=True)
class Terms:
    """All that a resolution or an install depends on, besides its requirements."""

    interpreter: str
    as_of: datetime | None
    prefer: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    # Of wheels. When offline they take the place of the index.
    folders: tuple[Path, ...] = ()
    offline: bool = False
    # The folders with the host's packages.
    lent: tuple[Path, ...] = ()
    # uv's own settings, and those of builds. Unlike flags, they keep credentials out of `ps`.
    variables: Variables = ()


def looking_in(indexes: Sequence[str], default: str | None, links: Sequence[str]) -> Variables:
    """The settings that put these before the user's own."""
    settings = {"UV_DEFAULT_INDEX": default} if default else {}
    if indexes:
        settings["UV_INDEX"] = " ".join([*indexes, *os.environ.get("UV_INDEX", "").split()])
        # PyTorch's index has a few versions of many packages, and would hide all the others.
        settings["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    if links:
        settings["UV_FIND_LINKS"] = ",".join(filter(None, [*links, os.getenv("UV_FIND_LINKS")]))
    return tuple(settings.items())


def sources(variables: Variables = ()) -> Sources:
    emit = ["--emit-index-url", "--emit-find-links", "--offline", "--no-header"]
    printed = _uv("pip", "compile", "-", *emit, **dict(variables))
    lines = [line.strip().partition(" ") for line in printed]

    def values(flag: str) -> list[str]:
        return [value for name, _, value in lines if name == flag]

    indexes = values("--extra-index-url") + values("--index-url")
    return Sources(indexes, values("--find-links"), "UV_INDEX_STRATEGY" in dict(variables))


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


def resolve(
    requirements: Sequence[str], terms: Terms, build_with: Sequence[Path] = ()
) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:

        def listing(name: str, lines: Sequence[str]) -> Path:
            Path(folder, name).write_text("\n".join(lines), "utf-8")
            return Path(folder, name)

        # uv keeps the pins that it finds in its output file wherever it can.
        pins = listing("pins.txt", terms.prefer)
        _uv(
            *("pip", "compile", listing("wanted.in", requirements)),
            *("--constraints", listing("constraints.in", terms.constraints)),
            *("--overrides", listing("overrides.in", terms.overrides)),
            *("--output-file", pins, "--no-header", "--no-annotate"),
            *("--python", terms.interpreter, *_where(terms)),
            **_variables(build_with, terms),
        )
        lines = pins.read_text("utf-8").splitlines()
    found = [re.match(r"(\w\S*?)(?:==| @ )(\S+)", line) for line in lines]
    return {name_of(match[1]): match[2] for match in found if match}


def create(venv: Path, interpreter: str) -> None:
    # Relocatable scripts start the python beside them, so an overlay can copy its base's.
    _uv("venv", "--clear", "--relocatable", "--no-project", "--python", interpreter, venv)


def install(venv: Path, pins: Sequence[str], terms: Terms, build_with: Sequence[Path] = ()) -> None:
    """The cutoff gives source releases the build tools of their day."""
    if pins:
        target = ["--no-deps", "--python", f"{venv}/bin/python"]
        # uv would hand the wheel to a stack with another torch.
        target += ["--no-cache"] if build_with else []
        _uv("pip", "install", *target, *_where(terms), *pins, **_variables(build_with, terms))


def build(source: Path, folder: Path, terms: Terms, build_with: Sequence[Path] = ()) -> Path:
    """Turn a source folder into a wheel. The constraints hold what its build requires."""
    constraints = folder / "constraints.in"
    constraints.write_text("\n".join(terms.constraints), "utf-8")
    target = ["--wheel", "--no-sources", "--out-dir", str(folder), "--python", terms.interpreter]
    target += ["--build-constraints", constraints.as_uri()]
    _uv("build", source, *target, *_where(terms), **_variables(build_with, terms))
    return next(folder.glob("*.whl"))


def _where(terms: Terms) -> list[str]:
    return [
        *(["--exclude-newer", terms.as_of.isoformat()] if terms.as_of else []),
        *(["--no-index"] if terms.offline else []),
        *(f"--find-links={folder.as_uri()}" for folder in terms.folders),
    ]


def _variables(build_with: Sequence[Path], terms: Terms) -> dict[str, str]:
    """Lets a build import packages that it needs but does not declare."""
    visible = [*build_with, *terms.lent] if build_with else []
    return {"PYTHONPATH": os.pathsep.join(map(str, visible)), **dict(terms.variables)}


def _uv(*arguments: str | Path, **env: str) -> list[str]:
    command = [find_uv_bin(), "--color", "never", *arguments]
    with Process(command, {**os.environ, "UV_NO_WRAP": "1", **env}, answers=True) as process:
        lines = list(process.answers())
        code = process.wait()
    if code == 0:
        return lines
    message = last_lines(process.log, 30)
    # `uv build` has one exit code for every failure.
    if (code != 1 and arguments[0] != "build") or _MACHINE.search(process.log):
        raise MachineError(f"uv failed:\n{message}")
    if failed := _BUILD.search(process.log):
        headline = f"{failed[1]} {failed[2]} does not build"
        raise BuildFailed(f"{headline}:\n{message}", failed[1], failed[2])
    raise Unbuildable(message)
