"""Reads what a setup.cfg requires, where no code is needed to tell."""

import configparser
import re
from pathlib import Path
from typing import Any

from driftbisect.packages.lockfiles.declared import read_text

# A setup.py that has only such statements leaves all to setup.cfg.
_ONLY_CALLS_SETUP = re.compile(
    r"""|(from setuptools )?import setup(tools)?|if __name__ == ['"]__main__['"]:"""
    r"|(setuptools\.)?setup\(\)"
)


def with_project(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the folder's pyproject.toml, with a [project] table that says what setup.cfg does."""
    backend = table.get("build-system", {}).get("build-backend", "setuptools.build_meta")
    if "project" in table or not backend.startswith("setuptools.") or not _is_static(folder):
        return table
    config = configparser.ConfigParser(default_section="")
    try:
        config.read_string(read_text(folder / "setup.cfg"))
        options, extras = (
            dict(config[name]) if name in config else {}
            for name in ("options", "options.extras_require")
        )
        name = config.get("metadata", "name", fallback=folder.name)
    except configparser.Error as error:
        raise ValueError(f"setup.cfg cannot be read: {error}") from None
    lists = {"": options.get("install_requires", ""), **extras}
    if not lists[""] or any(text.strip().startswith("file:") for text in lists.values()):
        return table
    project = {
        "name": name,
        "requires-python": options.get("python_requires", ""),
        "dependencies": _lines(lists.pop("")),
        "optional-dependencies": {extra: _lines(text) for extra, text in lists.items()},
    }
    return {"build-system": {}, **table, "project": project}


def _is_static(folder: Path) -> bool:
    script = folder / "setup.py"
    lines = read_text(script).splitlines() if script.is_file() else []
    code = (part.strip() for line in lines for part in line.partition("#")[0].split(";"))
    return (folder / "setup.cfg").is_file() and all(map(_ONLY_CALLS_SETUP.fullmatch, code))


def _lines(text: str) -> list[str]:
    """A list has a requirement on each line, or is one line with semicolons between them."""
    lines = text.splitlines() if "\n" in text else text.split(";")
    return list(filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)))
