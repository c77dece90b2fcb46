"""Filters standard output and standard error, so that any code can simply print.

Whatever is printed shows no secret, is never taken for a command by GitHub Actions, and cannot
fail because of the terminal's encoding or a reader that has gone, as in `driftbisect list | head`.
"""

import io
import os
import re
import sys
from pathlib import Path
from typing import TextIO

from driftbisect.util import redact

# GitHub's runner obeys a line that starts with "::" after white space, and "##[" anywhere.
# The first pattern also skips invisible characters, which the runner's comparison may ignore.
_NEW_STYLE = re.compile(r"((?:\A|[\r\n])[^!-~\r\n]*:[^ -~\r\n]*)(?=:)")
_OLD_STYLE = re.compile(r"(##)(?=\[)")


def guard() -> None:
    """Replace sys.stdout and sys.stderr for the rest of the process."""
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def defuse(text: str) -> str:
    """Put a space into each workflow command, which makes it plain text: `: :error::`."""
    return _OLD_STYLE.sub(r"\1 ", _NEW_STYLE.sub(r"\1 ", text))


def workflow_command(name: str, message: str) -> None:
    """Print a workflow command of our own, such as `error`. This is the only way to do so."""
    data = defuse(redact.clean(message)).replace("%", "%25").replace("\n", "%0A")
    stream = sys.stdout
    write = stream.write_unchanged if isinstance(stream, GuardedStream) else stream.write
    write(f"::{name}::{data}\n")


def _guarded(stream: TextIO | None) -> TextIO:
    if stream is None:  # Python's value for a stream that was closed at the start, as by `>&-`
        return Path(os.devnull).open("w", encoding="utf-8")
    if isinstance(stream, GuardedStream):
        return stream
    return GuardedStream(stream.buffer, stream.encoding, errors="backslashreplace")


class GuardedStream(io.TextIOWrapper):
    """A text stream that hides secrets, defuses workflow commands and ignores a closed pipe."""

    # What has been written of the current line. A command may arrive in several writes.
    _line = ""

    def write(self, text: str) -> int:
        safe = defuse(self._line + redact.without_secrets(text))
        self.write_unchanged(safe[len(self._line) :])
        return len(text)

    def write_unchanged(self, text: str) -> None:
        self._line = re.split(r"[\r\n]", self._line + text)[-1]
        try:
            super().write(text)
            super().flush()
        except BrokenPipeError:
            # The run goes on, writes its reports and exits with its own code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
