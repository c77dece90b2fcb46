"""Lets stacks use the machine's own torch, such as that of a vendor's container (--host-torch).

torch, what it requires, numpy and torch's compiled extensions are each offered to uv as a tiny
wheel. Such a wheel holds only a .pth file, which leads to symbolic links to the host's files. So a
stack can import these packages of the host, and no others.
"""

import functools
import json
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from driftbisect.cache.folders import hold
from driftbisect.model import library
from driftbisect.util import paths
from driftbisect.util.errors import UsageError

_DESCRIBE = "import json, sys; print(json.dumps([sys.executable, sys.version_info[:3], sys.path]))"
Installed = dict[str, metadata.Distribution]


@dataclass(frozen=True)
class Host:
    interpreter: str
    python: str
    versions: dict[str, str]
    # Holds the wheels and the links. Its name changes with the interpreter and the packages.
    folder: Path

    def wheel(self, name: str) -> Path:
        return self.folder / f"{name.replace('-', '_')}-{self.versions[name]}-py3-none-any.whl"

    def links(self, name: str) -> Path:
        return self.folder / name / "site-packages"

    def requirement(self, name: str) -> str:
        return f"{name} @ {self.wheel(name).as_uri()}"


@functools.cache
def inspect(python: str) -> Host:
    """Find the packages to take from this Python, and write their wheels if need be."""
    interpreter, version, installed = _describe(python)
    if "torch" not in installed or not Path(str(installed["torch"].locate_file("torch"))).is_dir():
        raise UsageError(f"--host-torch: torch is not installed for {interpreter}.")
    needs = _requirements(installed, version)
    extensions = {name: _extends_torch(name, one) for name, one in installed.items()}
    requires = {name: own for name, own in extensions.items() if own} | {"torch": [*needs.values()]}
    shared = {name: installed[name] for name in ["numpy", *requires, *needs] if name in installed}
    contents = [(name, one.version, one.read_text("RECORD")) for name, one in shared.items()]
    host = Host(
        interpreter,
        python=version.rpartition(".")[0],
        versions={name: str(Version(one.version)) for name, one in shared.items()},
        folder=paths.cache() / "environments" / f"host-{paths.digest(interpreter, contents)}",
    )
    hold(host.folder)
    with FileLock(host.folder.with_suffix(".lock")):
        if not (host.folder / "ready").exists():
            shutil.rmtree(host.folder, ignore_errors=True)
            for name, one in shared.items():
                _write_wheel(host, name, one, requires.get(name, []))
            (host.folder / "ready").touch()
    return host


def _describe(python: str) -> tuple[str, str, Installed]:
    """Return the path, the version and the packages of a Python."""
    try:
        answer = subprocess.run([python, "-c", _DESCRIBE], capture_output=True, check=True)
        interpreter, version, folders = json.loads(answer.stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise UsageError(
            f"--host-torch needs the Python that has torch, such as python3. Cannot run '{python}'."
        ) from None
    found = list(metadata.distributions(path=list(filter(None, folders))))
    installed: Installed = {canonicalize_name(one.name): one for one in reversed(found) if one.name}
    return interpreter, ".".join(map(str, version)), installed


def _requirements(installed: Installed, python: str) -> dict[str, str]:
    """Return all that torch requires, directly or not, by name.

    Vendors' images often break their own requirements, so a range that the host misses is dropped.
    """
    facts = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    needs: dict[str, str] = {}
    visits = [("torch", "")]
    for user, extra in visits:
        for wanted in map(Requirement, installed[user].requires or []):
            name = canonicalize_name(wanted.name)
            applies = not wanted.marker or wanted.marker.evaluate({**facts, "extra": extra})
            if applies and name in installed and name != "torch":
                met = wanted.specifier.contains(installed[name].version, prereleases=True)
                needs.setdefault(name, f"{name}{wanted.specifier if met else ''}")
                visits += [
                    (name, e) for e in ["", *sorted(wanted.extras)] if (name, e) not in visits
                ]
    return needs


def _extends_torch(name: str, package: metadata.Distribution) -> list[str]:
    """Return the package's requirements if it is compiled against torch, or else an empty list.

    A library under test is never taken from the host.
    """
    if name in library.find() or "-any" in (package.read_text("WHEEL") or "-any"):
        return []
    required = [Requirement(requirement) for requirement in package.requires or []]
    always = [canonicalize_name(r.name) for r in required if not r.marker]
    return list(map(str, always)) if "torch" in always else []


def _write_wheel(host: Host, name: str, own: metadata.Distribution, requires: list[str]) -> None:
    links = host.links(name)
    links.mkdir(parents=True)
    for entry in _top_level(own):
        (links / entry.name).symlink_to(entry)

    info = "-".join(host.wheel(name).name.split("-")[:2]) + ".dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {host.versions[name]}"]
    files = {
        f"host-{name}.pth": f"import site; site.addsitedir({str(links)!a})\n",
        f"{info}/METADATA": "\n".join(fields + [f"Requires-Dist: {r}" for r in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": own.read_text("entry_points.txt") or "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(host.wheel(name), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def _top_level(own: metadata.Distribution) -> list[Path]:
    """List the package's top-level files and folders. conda's have top_level.txt and no RECORD."""
    lines = (own.read_text("RECORD") or own.read_text("top_level.txt") or "").splitlines()
    names = {line.split(",")[0].split("/")[0] for line in lines} - {"", "..", "__pycache__"}
    entries = [Path(str(own.locate_file(name + end))) for name in names for end in ("", ".py")]
    return [entry for entry in set(entries) if entry.exists() and entry.suffix != ".dist-info"]
