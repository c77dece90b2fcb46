"""Lets a class of options spell itself as command line flags.

A reproduce command is built from these spellings, so a new option cannot be left out of it.
"""

import dataclasses
from typing import Any


def flag(name: str, default: Any = None) -> Any:
    """Declare a dataclass field that the flag of this name sets."""
    return dataclasses.field(default=default, metadata={"flag": name})


def as_flags(options: Any) -> list[str]:
    """Return the command line words for each field that differs from its default."""
    words: list[str] = []
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if "flag" not in field.metadata or value == field.default:
            continue
        name = field.metadata["flag"]
        if value is True:
            words.append(name)
        elif isinstance(value, tuple):
            for item in value:
                words += [name, str(item)]
        else:
            words += [name, str(value)]
    return words
