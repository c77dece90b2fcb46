"""Hands Python's audit events to those who ask for them.

Even `id()` is such an event, and torch calls that to hash a tensor. So all share one hook.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    # It is given the event's name and arguments. The code that caused it is two frames up.
    Listener = Callable[[str, tuple[Any, ...]], None]

_listeners: dict[str, list[Listener]] = {}


def listen(events: Iterable[str], listener: Listener) -> None:
    if not _listeners:
        sys.addaudithook(_on_event)
    for event in events:
        _listeners.setdefault(event, []).append(listener)


# As a default, the table outlives the module's globals while Python shuts down.
def _on_event(
    event: str, arguments: tuple[Any, ...], listeners: dict[str, list[Listener]] = _listeners
) -> None:
    if event in listeners:
        for listener in listeners[event]:
            listener(event, arguments)
