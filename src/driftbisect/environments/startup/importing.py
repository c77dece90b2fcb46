"""Tells listeners when the code of a module begins and ends to run, as it is imported."""

from __future__ import annotations

from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # It is given the module's spec, the path of its file, and whether its code begins to run.
    Listener = Callable[[ModuleSpec, str, bool], None]

_listeners: list[Listener] = []


def listen(listener: Listener) -> None:
    _listeners.append(listener)
    ModuleSpec.__setattr__ = _set  # type: ignore[method-assign, assignment]


def _set(spec: ModuleSpec, name: str, value: object) -> None:
    """importlib marks a module's spec while the module's code runs.

    A wrapper around the import would show in tracebacks, and move the place of warnings.
    """
    object.__setattr__(spec, name, value)
    if name == "_initializing" and isinstance(spec.origin, str):
        for listener in _listeners:
            listener(spec, spec.origin, bool(value))
