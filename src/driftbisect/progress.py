"""What the tool is doing, on standard error. The answer goes to standard output."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from .scrub import clean


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._status = self._console.status("")
        self._doing: list[str] = []

    def say(self, line: str) -> None:
        self._console.print(Text(clean(line), style="dim"))

    @contextlib.contextmanager
    def doing(self, what: str) -> Iterator[None]:
        """A spinner on a terminal, and nothing in a log."""
        self._doing.append(what)
        self.now(what)
        self._status.start()
        try:
            yield
        finally:
            self._doing.pop()
            if self._doing:
                self.now(self._doing[-1])
            else:
                self._status.stop()

    def now(self, what: str) -> None:
        self._status.update(Text(clean(what)))
