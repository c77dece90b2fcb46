"""Puts the user's settings into a script, without what is private in them."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable
from typing import Any

from .. import settings
from ..cases import Case, declared_reads
from .reach import Statement
from .sources import NoScript

# In a config file, a string is kept only if it is one plain word, under a key that names no
# place, owner or credential.
_WORD = re.compile(r"[A-Za-z][\w-]*|torch\.\w+|")
_PRIVATE_KEY = re.compile(
    r"(name|path|dir|folder|file|team|project|group|workspace|entity|user|host|(\b|_)ip|address|url|zone"
    r"|key|token|secret|password|_id|comment)s?$",
    re.I,
)
_HIDDEN = "hidden"


def hide_what_is_private() -> None:
    """Change the settings' config files. Call this before any check has read them."""
    for by_label in (settings.AXES, *settings.CONFIGS.values()):
        by_label.update({label: _public(contents, "") for label, contents in by_label.items()})


def _public(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _public(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_public(item, key) for item in value]
    if (
        isinstance(value, str)
        and value
        and (_PRIVATE_KEY.search(key) or not _WORD.fullmatch(value))
    ):
        return _HIDDEN
    return value


def as_module(case: Case) -> str:
    """Return a module that has the settings as constants, with only the case's own config files."""
    reads = declared_reads(case) or inspect.getsource(sys.modules[type(case).__module__])
    named = set(re.split("['\"]", f"{case} {reads}"))

    def own(by_label: dict[str, Any]) -> dict[str, Any]:
        return {label: contents for label, contents in by_label.items() if label in named}

    constants = {name: value for name, value in vars(settings).items() if name.isupper()}
    constants |= {name: own(value) for name, value in constants.items() if isinstance(value, dict)}
    constants["CONFIGS"] = {library: own(files) for library, files in settings.CONFIGS.items()}
    return "\n".join(f"{name} = {value!r}" for name, value in constants.items())


def require_no_files(statements: Iterable[Statement]) -> None:
    """The settings that are strings or lists all hold paths on the user's machine."""
    for statement in statements:
        for module, name in statement.defines:
            value = getattr(settings, name) if module == settings.__name__ else None
            if value and isinstance(value, (str, list)):
                raise NoScript(f"the case needs the files of the user's {name.lower()}")
