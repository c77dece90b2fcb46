"""Files of NAME=value lines, which a shell sources or python-dotenv reads. Lines stay as typed."""

import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dotenv.parser import parse_stream

# $NAME, ${NAME} and ${NAME:-default}. Unless it is set, $word is more likely part of a password.
_VARIABLE = re.compile(
    r"(?<!\\)\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(:?-(?P<default>.*?))?\})"
)


@dataclass(frozen=True)
class Line:
    # With the comments and the blank lines before it.
    text: str
    # None for a command of the shell's, such as `set -a`.
    name: str | None
    value: str
    number: int

    @property
    def is_literal(self) -> bool:
        return bool(re.search(rf"^[^#\n]*{re.escape(self.name or '')} *= *'", self.text, re.M))


def parse(text: str) -> dict[str, Line]:
    """Return the lines by their variables. A variable that is set again has a key like "A (2)"."""
    lines: dict[str, Line] = {}
    comments = ""
    for name, value, (typed, number), is_no_assignment in parse_stream(io.StringIO(text)):
        if name is None and not is_no_assignment:
            comments += typed
            continue
        number += typed[: -len(typed.lstrip())].count("\n")
        if value is None:
            name, value = None, typed.strip()
        key, times = name or value, 1
        while key in lines:
            times += 1
            key = f"{name or value} ({times})"
        ending = "" if typed.endswith(("\n", "\r")) else "\n"
        lines[key], comments = Line(comments + typed + ending, name, value, number), ""
    return lines


def spelling(line: Line) -> str:
    if line.is_literal and "$" in line.value:
        return f"'{line.value}'"
    return json.dumps(line.value, ensure_ascii=False)


def write(contents: Mapping[Any, Any], original: str) -> str:
    return "".join(line.text for line in contents.values())


def variables(lines: Mapping[str, Line]) -> dict[str, str]:
    """Return the values that a shell would give the variables. No command is run."""
    found: dict[str, str] = {}

    def expanded(match: re.Match[str]) -> str:
        name = match["bare"] or match["name"]
        unset = match[0] if match["bare"] and not name.isupper() else ""
        return found.get(name, os.environ.get(name)) or match["default"] or unset

    for line in lines.values():
        if line.name and line.is_literal:
            found[line.name] = line.value
        elif line.name:
            value = _VARIABLE.sub(expanded, line.value).replace("\\$", "$")
            found[line.name] = os.path.expanduser(value) if "=~" in line.text else value  # noqa: PTH111
    return found
