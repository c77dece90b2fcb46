"""The only module that runs uv.

Each call gets a private folder with its settings and its requirements. So uv reads none of the
user's configuration, and no login shows on its command line.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from driftbisect.cache.folders import BYTECODE
from driftbisect.machine.processes import Process
from driftbisect.model.stack import name_of
from driftbisect.packages import credentials, settings
from driftbisect.packages.locations import IndexEntry, Locations
from driftbisect.util import paths
from driftbisect.util.errors import MachineError, Unbuildable
from driftbisect.util.paths import digest
from driftbisect.util.text import last_lines

_MACHINE = re.compile(
    r"error sending request|HTTP status (server|client) error|Failed to fetch|timed out"
    r"|Failed to download `|Could not resolve host|network was disabled"
    r"|No space left on device|Disk quota exceeded"
)
_LOGIN = re.compile(r"valid authentication credentials|401 Unauthorized|403 Forbidden")
_GIT_LOGIN = re.compile(
    r"could not read (Username|Password)|Authentication failed for|Permission denied \(publickey"
    r"|Host key verification failed|[Rr]epository not found|requested URL returned error: 40[13]"
)
_BUILD = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)(?:==| @ )([^`]+)`")
_UNDATED = re.compile(r"`(\S+?)-\d\S*` is missing an upload date")
_NO_SOLUTION = re.compile(r"No solution found[^\n]*\s+(?:cause:|╰─▶)?(.*)", re.S)
_RESOLVED = re.compile(r"^(\w\S*?)(?:==| @ )(\S+).*(?:\n\s+# from (\S+))?", re.M)
_PREVIEW = ["index-exclude-newer", "frozen-lockfile", "auth-helper"]
LOGIN_ADVICE = (
    "The token may have expired. A login comes from the index's URL, UV_INDEX_NAME_USERNAME and "
    "UV_INDEX_NAME_PASSWORD, .netrc, `uv auth login` or a keyring. If the index answers 403 for "
    "packages that it lacks, set uv's ignore-error-codes."
)
_GIT_LOGIN_ADVICE = (
    "A git repository refused access: its login is missing or has expired. Give git one, with a "
    "credential helper, an SSH key, or `git config --global url.https://USER:TOKEN@HOST/.insteadOf "
    "https://HOST/`. On GitHub, a workflow's own token reads no other private repository."
)

Variables = tuple[tuple[str, str], ...]


class BuildFailed(Unbuildable):
    def __init__(self, message: str, package: str, version: str) -> None:
        super().__init__(message)
        self.package = canonicalize_name(package)
        self.version = version


class Conflict(Unbuildable):
    """No set of versions meets all the requirements. The message is uv's explanation."""


@dataclass(frozen=True)
class Options:
    """The options of a resolution, an install or a build: all but its requirements."""

    interpreter: str
    as_of: datetime | None
    prefer: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    # The packages that are not resolved, whatever requires them. The answer names those of the
    # second kind that something does require.
    excludes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    locations: Locations = field(default_factory=Locations)
    # The folders with the packages of --host-torch.
    host_folders: tuple[Path, ...] = ()
    # The packages whose files uv must look at again, and not take from its cache by their name.
    refresh: tuple[str, ...] = ()
    # Added to the environment of builds.
    variables: Variables = ()
    # Looks at these packages' files, and returns all indexes that are known to lack upload times.
    undated_indexes: Callable[[Sequence[str]], set[str]] = field(
        default=lambda packages: set(), repr=False
    )
    # Returns the index that a requirement must come from, if it has one.
    index_of: Callable[[str], IndexEntry | None] = field(default=lambda pin: None, repr=False)


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    # The address of the index, or of the list of files, that each release was found in.
    found_in: dict[str, str]
    # The packages that something requires, and that the options leave out.
    left_out: list[str]


@functools.cache
def pythons() -> dict[str, str]:
    """Return the path of each installed CPython by X.Y, pyenv's inactive versions included."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    usual = os.environ.get("UV_PYTHON_SEARCH_PATH") or os.environ.get("PATH", "")
    folders = [*usual.split(os.pathsep), *map(str, sorted(pyenv.glob("versions/*/bin")))]
    search = os.pathsep.join(folder for folder in folders if Path(folder) != pyenv / "shims")
    arguments = ["python", "list", "cpython", "--only-installed", "--output-format", "json"]
    found: dict[str, str] = {}
    for python in json.loads(_run(arguments, {"UV_PYTHON_SEARCH_PATH": search}).checked()):
        if python["variant"] == "default":
            minor = "{major}.{minor}".format(**python["version_parts"])
            found.setdefault(minor, str(Path(python["path"]).resolve()))
    return found


def install_python(minor: str) -> None:
    _run(["python", "install", "--no-bin", minor]).checked()
    pythons.cache_clear()


def resolve(
    requirements: Sequence[str],
    options: Options,
    build_with: Sequence[Path] = (),
    dependencies: bool = True,
) -> Resolution:
    with _private_folder() as folder:
        # uv keeps the pins that it finds in its output file wherever it can.
        output = folder / "pins.txt"
        arguments: list[str | Path] = ["pip", "compile", _input(folder, requirements, options)]
        arguments += ["--output-file", output, "--python", options.interpreter]
        arguments += ["--no-header", "--no-annotate", "--emit-index-annotation"]
        empty = [_empty_project(folder / "left-out" / name) for name in options.left_out]
        options = replace(options, overrides=(*options.overrides, *empty))
        for name in ("constraints", "overrides", "excludes"):
            if lines := getattr(options, name):
                arguments += [f"--{name}", _write(folder / f"{name}.txt", lines).as_uri()]
        if not dependencies:
            arguments.append("--no-deps")
        prefer = functools.partial(_write, output, options.prefer)
        _run_with_indexes(arguments, folder, options, build_with, before=prefer)
        found = _RESOLVED.findall(credentials.strip(output.read_text("utf-8")))
    versions = {name_of(name): version for name, version, _ in found}
    return Resolution(
        {name: version for name, version in versions.items() if name not in options.left_out},
        {name_of(name): index.rstrip("/") for name, _, index in found if index},
        [name for name in versions if name in options.left_out],
    )


def _empty_project(folder: Path) -> str:
    """Return a requirement that stands in for the package of the folder's name.

    uv does not say which of its excludes were required, whereas a stand-in shows in its answer.
    """
    folder.mkdir(parents=True)
    project = {"name": folder.name, "version": "0"}
    _write(folder / "pyproject.toml", [tomli_w.dumps({"project": project})])
    return f"{folder.name} @ {folder.as_uri()}"


def clean_cache() -> None:
    """Empty uv's cache. Environments keep their files, which are links or copies."""
    _run(["cache", "clean"])


def create(venv: Path, interpreter: str) -> None:
    # Relocatable scripts start the python beside them, so an overlay can copy its base's.
    options = ["--clear", "--relocatable", "--no-project", "--python", interpreter]
    _run(["venv", *options, venv]).checked()


def install(
    venv: Path, pins: Sequence[str], options: Options, build_with: Sequence[Path] = ()
) -> None:
    """Install exactly these pins or wheel files. The date gives builds the tools of their day."""
    if not pins:
        return
    with _private_folder() as folder:
        arguments: list[str | Path] = ["pip", "install", "--no-deps"]
        arguments += ["--python", f"{venv}/bin/python"]
        arguments += ["-r", _input(folder, list(map(_exactly, pins)), options)]
        # Unlike --refresh-package, this also works offline.
        arguments += [f"--reinstall-package={name}" for name in options.refresh]
        if build_with:  # from uv's cache, the wheel would reach a stack with another torch
            arguments.append("--no-cache")
        _run_with_indexes(arguments, folder, options, build_with)


def build(source: Path, folder: Path, options: Options, build_with: Sequence[Path] = ()) -> Path:
    """Turn a source folder into a wheel in `folder`. The constraints hold its build tools."""
    with _private_folder() as private:
        arguments: list[str | Path] = ["build", source, "--wheel", "--no-sources"]
        arguments += ["--out-dir", folder, "--python", options.interpreter]
        if options.constraints:
            constraints = _write(private / "constraints.txt", options.constraints)
            arguments += ["--build-constraints", constraints.as_uri()]
        _run_with_indexes(arguments, private, options, build_with)
    return next(folder.glob("*.whl"))


def export(lock: str, choices: tuple[str, ...]) -> str:
    """Return what a uv.lock installs as a pylock.toml. The `choices` are such as --extra=NAME."""
    with _private_folder() as folder:
        (folder / "uv.lock").write_text(lock, "utf-8")
        arguments: list[str | Path] = ["export", "--directory", folder, "--frozen", "--offline"]
        arguments += ["--format", "pylock.toml", "--no-default-groups", *choices]
        answer = _run(arguments)
    if answer.code:
        raise ValueError(f"uv cannot read it.\n{answer.message}")
    return answer.output


def stored_login(address: str) -> str | None:
    """Return the Authorization header for an address from what `uv auth login` has stored."""
    command = [find_uv_bin(), "auth", "helper", "--protocol", "bazel", "--no-config", "get"]
    question, variables = json.dumps({"uri": address}), settings.read().variables
    answer = subprocess.run(command, input=question, env=variables, capture_output=True, text=True)
    headers = json.loads(answer.stdout)["headers"] if answer.returncode == 0 else {}
    return next(iter(headers.get("Authorization", [])), None)


@dataclass(frozen=True)
class _Answer:
    command: str
    code: int
    output: str
    log: str

    @property
    def message(self) -> str:
        """The end of the log, without uv's warnings."""
        return last_lines(re.sub(r"^warning: .*\n?", "", self.log, flags=re.M), 30)

    def checked(self) -> str:
        """Return the output, or raise the error that says whose failure it is."""
        if self.code == 0:
            return self.output
        failed = _BUILD.search(self.log)
        if _GIT_LOGIN.search(self.log):
            raise MachineError(f"{_GIT_LOGIN_ADVICE}\n{self.message}")
        if _LOGIN.search(self.log):
            raise MachineError(f"An index refused access. {LOGIN_ADVICE}\n{self.message}")
        # `uv build` has one exit code for every failure.
        if (self.code != 1 and self.command != "build") or _MACHINE.search(self.log):
            raise MachineError(f"uv failed:\n{self.message}")
        if failed:
            headline = f"{failed[1]} {failed[2]} does not build"
            raise BuildFailed(f"{headline}:\n{self.message}", failed[1], failed[2])
        if conflict := _NO_SOLUTION.search(self.message):
            raise Conflict(conflict[1].split("\nhint:")[0].strip())
        raise Unbuildable(self.message)


def _run(
    arguments: Sequence[str | Path],
    variables: dict[str, str] | None = None,
    config: Path | None = None,
) -> _Answer:
    command: list[str | Path] = [find_uv_bin(), "--color", "never"]
    command += ["--config-file", config] if config else ["--no-config"]
    own = {"UV_NO_WRAP": "1", "UV_PREVIEW_FEATURES": ",".join(_PREVIEW)}
    env = settings.read().variables | own | (variables or {})
    with Process([*command, *arguments], env, answers=True) as process:
        output = "".join(process.answers())
        code = process.wait()
    return _Answer(str(arguments[0]), code, output, process.log)


def _run_with_indexes(
    arguments: Sequence[str | Path],
    folder: Path,
    options: Options,
    build_with: Sequence[Path],
    before: Callable[[], object] = lambda: None,
) -> None:
    """Run a command that reads the indexes. Builds can import the packages in `build_with`.

    Under a date, uv hides every file that has no upload time. If it warns of one, the command is
    run again with the date lifted for that file's index.
    """
    visible = [*build_with, *options.host_folders] if build_with else []
    variables = {"PYTHONPATH": os.pathsep.join(map(str, visible)), **dict(options.variables)}
    if build_with:  # a build imports torch several times, which takes long without bytecode
        bytecode = str(paths.cache() / BYTECODE)
        variables |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    if options.as_of:
        arguments = [*arguments, "--exclude-newer", options.as_of.isoformat()]
    undated = options.undated_indexes([])
    while True:
        before()
        config = _write(folder / "settings.toml", [_config(options.locations, undated)])
        answer = _run(arguments, variables, config)
        hidden = sorted(set(map(canonicalize_name, _UNDATED.findall(answer.log))))
        known, undated = undated, options.undated_indexes(hidden)
        if undated == known:
            answer.checked()
            return


def _config(locations: Locations, undated: set[str]) -> str:
    """Spell the locations as a uv.toml."""
    indexes = [entry for entry in locations.entries if not entry.fallback]
    # uv tries the default index last. Under a strategy that merges indexes it would treat a
    # fallback like any other, so there it serves only the packages that are tied to it.
    last: list[IndexEntry] = []
    for entry in locations.fallbacks:
        if locations.merges_indexes:
            indexes.insert(0, replace(entry, explicit=True))
        else:
            last.append(entry)
    tables = []
    for entry in [*indexes, *last]:
        table = _index_table(entry)
        if entry.url in undated or entry.fallback:
            table["exclude-newer"] = False
        tables.append(table)
    if tables:
        tables[-1]["default"] = True
    config = {"index": tables, "find-links": locations.links, "no-index": locations.no_index}
    config["allow-insecure-host"] = locations.trusted_hosts
    if locations.strategy:
        config["index-strategy"] = locations.strategy
    return tomli_w.dumps(config)


def _index_table(entry: IndexEntry) -> dict[str, Any]:
    table: dict[str, Any] = {"url": entry.url, "authenticate": entry.authenticate}
    if entry.explicit:
        table |= {"explicit": True, "name": _index_name(entry)}
    if entry.flat:
        table["format"] = "flat"
    if entry.ignored_codes:
        table["ignore-error-codes"] = entry.ignored_codes
    return table


def _index_name(entry: IndexEntry) -> str:
    """Make up a name, since two files may give one name to different indexes."""
    return f"index-{digest(entry.url)}"


def _input(folder: Path, requirements: Sequence[str], options: Options) -> Path:
    """Write the requirements for uv. Only a pyproject.toml can tie a package to an index."""
    tied = {name_of(r): entry for r in requirements if (entry := options.index_of(r))}
    if not tied:
        return _write(folder / "requirements.txt", requirements)
    indexes = [replace(entry, explicit=True) for entry in dict.fromkeys(tied.values())]
    uv = {
        "sources": {name: {"index": _index_name(entry)} for name, entry in tied.items()},
        "index": list(map(_index_table, indexes)),
    }
    project = {"name": "the-stack", "version": "0", "dependencies": requirements}
    text = tomli_w.dumps({"project": project, "tool": {"uv": uv}})
    return _write(folder / "pyproject.toml", [text])


def _exactly(pin: str) -> str:
    """Spell a pin or a wheel's path so that nothing else matches: ==2.5.1 allows 2.5.1+cpu."""
    if Path(pin).is_absolute():
        return f"{Path(pin).name.partition('-')[0]} @ {Path(pin).as_uri()}"
    return pin if Requirement(pin).url else re.sub("=+", "===", pin)


def _write(file: Path, lines: Sequence[str]) -> Path:
    file.write_text(credentials.restore("\n".join(lines)), "utf-8")
    return file


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="driftbisect-") as folder:
        yield Path(folder)
