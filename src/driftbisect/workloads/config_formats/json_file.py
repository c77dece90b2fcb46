"""JSON, and the Hjson that DeepSpeed also reads. A mix of two Hjson files is plain JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import hjson


@dataclass(frozen=True)
class _Number:
    text: str

    def __int__(self) -> int:
        return 0  # hjson turns a float into an int if it equals this, and no _Number does


def parse(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_Number, parse_int=_Number)
    except json.JSONDecodeError:
        pass
    try:
        return hjson.loads(text, parse_float=_Number, parse_int=_Number, object_pairs_hook=dict)
    except IndexError:  # how hjson reports it
        raise ValueError("a comment or a text never ends") from None


def spelling(value: Any, ascii_only: bool = False) -> str:
    if isinstance(value, _Number):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(spelling(item, ascii_only) for item in value)}]"
    if isinstance(value, Mapping):
        pairs = (f"{spelling(k, ascii_only)}: {spelling(v, ascii_only)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=ascii_only)


def write(contents: Mapping[Any, Any], original: str) -> str:
    return _indented(contents, "", original.isascii()) + "\n"


def _indented(value: Any, margin: str, ascii_only: bool) -> str:
    if not isinstance(value, Mapping) or not value:
        return spelling(value, ascii_only)
    inner = margin + "  "
    lines = [
        f"{inner}{spelling(key, ascii_only)}: {_indented(item, inner, ascii_only)}"
        for key, item in value.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
