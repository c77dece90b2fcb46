"""Wraps functions of the job's libraries, as soon as the job has imported them."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import io
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Function = Callable[..., Any]

# By the name of a module, what is to be called once that has been imported.
_waiting: dict[str, list[Callable[[Any], object]]] = {}


def after_import(name: str, then: Callable[[Any], object]) -> None:
    """Call the function with the module, once that is there. This imports nothing."""
    if name in sys.modules:
        then(sys.modules[name])
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault(name, []).append(then)


def wrap(owner: Any, name: str, wrapper: Function) -> None:
    """Replace a function or a method. The wrapper is given the usual one, and then its arguments.

    A release that has no such function is left as it is.
    """
    usual = getattr(owner, name, None)
    if usual is None:
        return
    is_a_classmethod = isinstance(vars(owner).get(name), classmethod)
    function = usual.__func__ if is_a_classmethod else usual

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **options: Any) -> Any:
        return wrapper(function, *arguments, **options)

    setattr(owner, name, classmethod(call) if is_a_classmethod else call)


def wrap_on_import(module: str, name: str, wrapper: Function) -> None:
    """Wrap a function of the module once that is imported. Its name may be "Class.method"."""

    def wrap_now(imported: ModuleType) -> None:
        owner, _, function = name.rpartition(".")
        wrap(getattr(imported, owner, None) if owner else imported, function, wrapper)

    after_import(module, wrap_now)


def wrap_constructor(torch: Any, name: str, wrapper: Function) -> None:
    """Wrap a function such as `torch.zeros`, which torch itself knows by its identity."""
    with contextlib.suppress(ImportError):  # for `with torch.device(...)`
        importlib.import_module("torch.utils._device")._device_constructors()
    builtin = torch.jit._builtins._find_builtin(getattr(torch, name))
    wrap(torch, name, wrapper)
    torch.jit._builtins._register_builtin(getattr(torch, name), builtin)


def redirect_open(redirect: Function) -> None:
    """Have `open` ask the function, with all its arguments, which file to open instead."""
    builtins.open = io.open = Opener(io, redirect)


class Opener:
    """Stands in for a module's function `open`.

    It is an object, because a plain function would become a method where a class stores it.
    """

    def __init__(self, module: Any, redirect: Function) -> None:
        self.__wrapped__, self._redirect = module.open, redirect
        self.__name__ = self.__qualname__ = "open"
        self.__module__ = module.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if arguments and options.get("dir_fd") is None:
            arguments = self._redirect(*arguments, **options), *arguments[1:]
        return self.__wrapped__(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


class _Finder:
    """A finder that finds nothing itself."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                for then in _waiting[name]:
                    then(module)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
