"""Reads the user's uv and pip settings, and keeps only those that are allowed.

uv never sees the user's own configuration, which could make it write to their files or replace the
release under test. It gets where packages come from, how to log in, and facts about the machine.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli

from driftbisect.packages.locations import IndexEntry, Locations, address, from_uv_table
from driftbisect.util.errors import UsageError

Table = dict[str, Any]

# The UV_* variables that reach uv as they are.
_ALLOWED_VARIABLES = re.compile(
    r"""UV_(
        CACHE_DIR | NO_CACHE | LINK_MODE | LOCK_TIMEOUT | CONCURRENT_\w+ | STACK_SIZE
      | OFFLINE | HTTP_\w+ | REQUEST_TIMEOUT | NATIVE_TLS | SYSTEM_CERTS | INSECURE_HOST
      | KEYRING_PROVIDER | CREDENTIALS_DIR | GITHUB_TOKEN | NO_HF_TOKEN | \w+_ENDPOINT_URL
      | GIT_LFS | NO_GITHUB_FAST_PATH | ASTRAL_MIRROR_URL
      | PYTHON_(SEARCH_PATH | DOWNLOADS\w* | INSTALL_DIR | INSTALL_MIRROR | CACHE_DIR)
    )""",
    re.VERBOSE,
)
# The keys of uv's and pip's files that are allowed, each with the variable that says the same.
_ALLOWED_UV_KEYS = {
    "allow-insecure-host": "UV_INSECURE_HOST",
    "cache-dir": "UV_CACHE_DIR",
    "concurrent-builds": "UV_CONCURRENT_BUILDS",
    "concurrent-downloads": "UV_CONCURRENT_DOWNLOADS",
    "concurrent-installs": "UV_CONCURRENT_INSTALLS",
    "http-proxy": "HTTP_PROXY",
    "https-proxy": "HTTPS_PROXY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "link-mode": "UV_LINK_MODE",
    "native-tls": "UV_SYSTEM_CERTS",
    "no-proxy": "NO_PROXY",
    "offline": "UV_OFFLINE",
    "python-downloads": "UV_PYTHON_DOWNLOADS",
    "python-install-mirror": "UV_PYTHON_INSTALL_MIRROR",
    "system-certs": "UV_SYSTEM_CERTS",
}
_ALLOWED_PIP_KEYS = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "trusted-host": "UV_INSECURE_HOST",
}
# Settings with which uv or pip would install other versions. The user is told that they are unused.
_CHOOSING_VERSIONS = """build-constraint constraint constraint-dependencies dependency-metadata
exclude exclude-dependencies exclude-newer exclude-newer-package no-binary no-build only-binary
override override-dependencies pre prerelease resolution torch-backend""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Settings:
    locations: Locations
    # The whole environment of a uv process.
    variables: dict[str, str]
    # The settings that would change a stack and are not applied, as the user wrote them.
    unused: list[str]


def read() -> Settings:
    locations = from_uv_table(_uv_variables_as_table(), Path.cwd())
    variables: dict[str, str] = {}
    unused = [name for key in _CHOOSING_VERSIONS if os.getenv(name := _variable("UV", key))]
    for file, table in _uv_files():
        try:
            locations = locations.over(from_uv_table(table, file.parent))
            variables = _as_variables(table | table.get("pip", {}), _ALLOWED_UV_KEYS) | variables
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} has a uv setting that cannot be read: {error!r}") from None
        unused += unused_keys(table)

    pip = _pip_settings()
    variables = _as_variables(pip, _ALLOWED_PIP_KEYS) | variables
    if pip.get("keyring-provider") in ("import", "subprocess"):
        variables.setdefault("UV_KEYRING_PROVIDER", "subprocess")
    unused += [f"pip's {key}" for key in _CHOOSING_VERSIONS if key in pip]

    # A relative cache folder would be created among the user's files.
    if not Path(variables.get("UV_CACHE_DIR", "/")).is_absolute():
        del variables["UV_CACHE_DIR"]
    # Variables come before files, also those spelt in lower case, such as https_proxy.
    variables = {name: value for name, value in variables.items() if name.lower() not in os.environ}
    for name, value in os.environ.items():
        if not name.startswith("UV_") or _ALLOWED_VARIABLES.fullmatch(name):
            variables[name] = value
    # Environments of symbolic links would break as soon as uv's cache is cleaned.
    if variables.get("UV_LINK_MODE") == "symlink":
        del variables["UV_LINK_MODE"]
    return Settings(_with_pips_locations(locations, pip), variables, unused)


def unused_keys(table: Mapping[str, Any]) -> list[str]:
    """List the keys of a uv table that choose versions, which driftbisect does itself."""
    return [key for key in _CHOOSING_VERSIONS if table.get(key) or table.get("pip", {}).get(key)]


def uv_table_in(folder: Path) -> tuple[Path, Table] | None:
    """Return the folder's uv.toml, or else the [tool.uv] of its pyproject.toml."""
    if (file := folder / "uv.toml").is_file():
        return file, _toml(file)
    if (file := folder / "pyproject.toml").is_file():
        try:
            table = _toml(file).get("tool", {}).get("uv")
        except UsageError:  # uv passes over it too
            return None
        return None if table is None else (file, table)
    return None


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on")


def _uv_variables_as_table() -> Table:
    def index(text: str, default: bool) -> Table:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        name, url = named.groups() if named else (None, text)
        return {"name": name, "url": url, "default": default}

    indexes = [index(text, False) for text in os.getenv("UV_INDEX", "").split()]
    if default := os.getenv("UV_DEFAULT_INDEX"):
        indexes.append(index(default, True))
    return {
        "index": indexes,
        "index-url": os.getenv("UV_INDEX_URL"),
        "extra-index-url": os.getenv("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": [link for link in os.getenv("UV_FIND_LINKS", "").split(",") if link],
        "index-strategy": os.getenv("UV_INDEX_STRATEGY") or None,
    }


def _uv_files() -> Iterator[tuple[Path, Table]]:
    """Yield the settings of the project, the user and the system, where uv looks for them."""
    if chosen := os.getenv("UV_CONFIG_FILE"):
        yield Path(chosen), _toml(Path(chosen))
        return
    if is_true(os.getenv("UV_NO_CONFIG")):
        return
    above = list(filter(None, map(uv_table_in, [Path.cwd(), *Path.cwd().parents])))
    workspaces = [(file, table) for file, table in above[1:] if "workspace" in table]
    yield from [*above[:1], *workspaces[:1]]

    files = [_user_folder() / "uv" / "uv.toml"]
    if not is_true(os.getenv("UV_NO_SYSTEM_CONFIG")):
        system = [folder / "uv" / "uv.toml" for folder in _system_folders()]
        files += list(filter(Path.is_file, system))[:1]
    for file in filter(Path.is_file, files):
        yield file, _toml(file)


def _pip_settings() -> dict[str, str]:
    """Return what `pip install` would be set to, from pip's files and then its variables."""
    files = [folder / "pip" / "pip.conf" for folder in _system_folders()[:-1]]
    files.append(Path("/etc/pip.conf"))
    chosen = os.getenv("PIP_CONFIG_FILE")
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip" / "pip.conf", _user_folder() / "pip" / "pip.conf"]
    environment = os.getenv("VIRTUAL_ENV") or os.getenv("CONDA_PREFIX") or sys.prefix
    files.append(Path(environment, "pip.conf"))
    if chosen:
        files = [] if chosen == os.devnull else [*files, Path(chosen)]

    parser = configparser.RawConfigParser()
    try:
        parser.read(files, "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise UsageError(f"pip's settings cannot be read: {str(error).splitlines()[0]}") from None
    found = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in found if value}


def _with_pips_locations(uv: Locations, pip: Mapping[str, str]) -> Locations:
    """Take from pip what uv's settings leave open.

    pip's extra indexes and links are only fallbacks. They seldom have upload times, and would put
    their newest release into the stack of every date.
    """
    here = Path.cwd()
    default = IndexEntry(address(pip["index-url"], here)) if "index-url" in pip else None
    if uv.searched or uv.links or uv.no_index:
        return replace(uv, default=uv.default or default)
    links = tuple(address(link, here) for link in pip.get("find-links", "").split())
    if is_true(pip.get("no-index")):
        return replace(uv, links=links, no_index=True)
    extra = [address(url, here) for url in pip.get("extra-index-url", "").split()]
    fallbacks = [IndexEntry(link, fallback=True, flat=True) for link in links]
    fallbacks += [IndexEntry(url, fallback=True, ignored_codes=(403,)) for url in extra]
    return uv.over(Locations(tuple(fallbacks), default))


def _as_variables(table: Mapping[str, Any], allowed: Mapping[str, str]) -> dict[str, str]:
    variables = {}
    for key in allowed.keys() & table.keys():
        value = table[key]
        if isinstance(value, list):
            value = ("," if key == "no-proxy" else " ").join(value)
        variables[allowed[key]] = str(value).lower() if isinstance(value, bool) else str(value)
    if hosts := variables.get("UV_INSECURE_HOST"):  # pip's may be on several lines
        variables["UV_INSECURE_HOST"] = " ".join(hosts.split())
    return variables


def _variable(program: str, key: str) -> str:
    return f"{program}_{key.upper().replace('-', '_')}"


def _user_folder() -> Path:
    return Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config")


def _system_folders() -> list[Path]:
    return [*map(Path, (os.getenv("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")), Path("/etc")]


def _toml(file: Path) -> Table:
    try:
        return tomli.loads(file.read_text("utf-8-sig", "replace"))
    except (OSError, tomli.TOMLDecodeError) as error:
        raise UsageError(f"uv's settings in {file} cannot be read: {error}") from None
