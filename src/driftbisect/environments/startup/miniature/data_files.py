"""Gives a job that opens a large file of rows only the first of them."""

# ruff: noqa: PTH113, PTH202
from __future__ import annotations

import itertools
import json
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..guard import stopping, users_files
from ..patching import redirect_open
from .reporting import altered, refuse
from .sizes import ROWS

# A smaller file takes no time. Such a one is as likely to be a table that must stay whole.
LARGEST_WHOLE = 1 << 20
# The first rows must lie within this many bytes.
MOST_BYTES = 256 << 20
_thread = threading.local()


def install() -> None:
    redirect_open(_redirected)


def _redirected(file: Any, mode: Any = "r", *_: Any, **__: Any) -> Any:
    path = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""
    is_read = set(str(mode)) <= set("rbt") and not getattr(_thread, "is_busy", False)
    if not (
        is_read and path.endswith((".json", ".jsonl", ".csv", ".tsv")) and os.path.isfile(path)
    ):
        return file
    if os.path.getsize(path) <= LARGEST_WHOLE or "-packages/" in path:
        return file
    _thread.is_busy = True
    try:
        return _first_rows(Path(path)) or file
    finally:
        _thread.is_busy = False


def _first_rows(file: Path) -> Path | None:
    """Return a file with the first rows of this one, or None if it has no more than those."""
    head = users_files.stand_in(f"first rows of {file.resolve()}")
    if head.exists() or file.resolve().is_relative_to(stopping.folder()):
        return head if head.exists() else None
    with file.open("rb") as stream:
        is_an_array = re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", stream.read(4096))
        stream.seek(0)
        content = _of_an_array(stream) if is_an_array else _of_lines(stream, file.suffix)
    if content is None:
        return None
    if len(content) >= MOST_BYTES:
        refuse(f"the first rows of {file} alone take over {MOST_BYTES >> 20} MB")
    unfinished = head.with_suffix(f".{os.getpid()}")
    unfinished.write_bytes(content)
    unfinished.rename(head)
    altered("data", file.name, "all rows", f"the first {ROWS}")
    return head


def _of_lines(stream: IO[bytes], suffix: str) -> bytes | None:
    is_a_table = suffix in (".csv", ".tsv")
    lines = iter(lambda: stream.readline(MOST_BYTES), b"")
    filled = filter(bytes.strip, _joined(lines) if suffix == ".csv" else lines)
    rows = list(itertools.islice(filled, ROWS + is_a_table))
    # Any other .json file is one object, such as a tokenizer.
    has_rows = suffix != ".json" or all(re.fullmatch(rb"\{.*\}\s*", row) for row in rows[1:3])
    return b"".join(rows) if has_rows and stream.read(1) else None


def _joined(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the rows of a CSV file, whose quoted fields may hold line breaks."""
    row = b""
    for line in lines:
        row += line
        if row.count(b'"') % 2 == 0 or len(row) > LARGEST_WHOLE:
            yield row
            row = b""


def _of_an_array(stream: IO[bytes]) -> bytes | None:
    content, end, rows = b"", 0, 0
    decoder, start = json.JSONDecoder(), re.compile(r"[^{\]]*")
    while len(content) < MOST_BYTES and (more := stream.read(len(content) or LARGEST_WHOLE)):
        content += more
        text = content.decode("latin-1")  # which keeps the places of bytes
        try:
            while rows < ROWS:
                end = decoder.raw_decode(text, start.match(text, end).end())[1]  # type: ignore[union-attr]
                rows += 1
        except ValueError:
            continue  # that row goes on in what is still to be read
        return content[:end] + b"]"
    return content if len(content) >= MOST_BYTES else None
