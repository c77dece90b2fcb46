"""TOML. tomlkit edits a file and keeps the rest as it is. It is imported only for such a file."""

from collections.abc import Mapping
from typing import Any


def parse(text: str) -> Any:
    import tomlkit

    return tomlkit.parse(text)


def spelling(value: Any) -> str:
    import tomlkit

    return " ".join(tomlkit.item(value).as_string().split())


def write(contents: Mapping[Any, Any], original: str) -> str:
    import tomlkit

    return tomlkit.dumps(contents)
