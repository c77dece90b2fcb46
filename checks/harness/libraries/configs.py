"""Tells which options a release's config class has, and skips a case that asks for others."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from typing import Any

from ..cases import Skip


def option_names(kind: type) -> list[str]:
    """Return the arguments that the class takes."""
    return list(inspect.signature(kind).parameters)


def options_of(module: Any, *classes: str) -> dict[str, list[str]]:
    """Return the arguments of each of these classes that the release has."""
    return {name: option_names(getattr(module, name)) for name in classes if hasattr(module, name)}


def has_option(kind: type, name: str) -> bool:
    """Return whether the config class takes this argument."""
    return name in option_names(kind)


def known_options(kind: type, **options: Any) -> dict[str, Any]:
    """Return those of the options that the class takes. Use it where one may well be missing."""
    return {name: value for name, value in options.items() if has_option(kind, name)}


def require_options(kind: type, options: Iterable[str]) -> None:
    """Skip the case unless the config class has each of these options."""
    for name in options:
        if not has_option(kind, name):
            raise Skip(f"this release's {kind.__name__} has no option {name}")


def require_choices(kind: type, *choices: str) -> None:
    """Skip the case unless the config class documents each of these values of its options.

    A release that does not know a value may not refuse it, but take it to mean `True`.
    """
    source = inspect.getsource(inspect.getmodule(kind) or kind)
    for choice in choices:
        if not re.search(rf"""["'`]{re.escape(choice)}["'`]""", source):
            raise Skip(f"this release's {kind.__name__} does not offer {choice}")
