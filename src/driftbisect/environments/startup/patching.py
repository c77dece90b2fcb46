"""Wraps functions of the job's libraries, as soon as the job has imported them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, then: Callable[[Any], object]) -> None:
    """Call the function with the module, once that is there. This imports nothing."""
    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, then))


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function or a method. The wrapper is given the usual one, and then its arguments.

    A release that has no such function is left as it is.
    """
    usual = getattr(owner, name, None)
    if usual is None:
        return

    @functools.wraps(usual, updated=())
    def call(*arguments: Any, **options: Any) -> Any:
        return wrapper(usual, *arguments, **options)

    setattr(owner, name, call)


class _Finder:
    """A finder that finds nothing itself."""

    def __init__(self, name: str, then: Callable[[Any], object]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                self._then(module)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
