"""Shows on standard error what the tool is doing. The answer goes to standard output."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from driftbisect.util.redact import clean

_console = Console(stderr=True, soft_wrap=True)
_spinner = _console.status("")
# The descriptions of the `doing` blocks that are open, outermost first.
_activities: list[str] = []


def say(line: str | Text) -> None:
    """Print a line that stays. Styled text must hold no secret."""
    _console.print(Text(clean(line), style="dim") if isinstance(line, str) else line)


@contextlib.contextmanager
def doing(activity: str) -> Iterator[None]:
    """Show a spinner with this text while the block runs. Only a terminal shows it."""
    _activities.append(activity)
    update(activity)
    _spinner.start()
    try:
        yield
    finally:
        _activities.pop()
        if _activities:
            update(_activities[-1])
        else:
            _spinner.stop()


def update(activity: str) -> None:
    """Replace the spinner's text."""
    _spinner.update(Text(clean(activity)))
