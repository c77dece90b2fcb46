"""Remembers which modules were given the same parameter, even if a wrapper later unties them."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from .. import reads
from .models import Models, Module, Tensor, path

# A module, which may be gone by now, and the name under which it holds a parameter.
_Holder = tuple["weakref.ref[Module]", str]

_first_holders: dict[int, _Holder] = {}
# For each holder that shares its parameter, by its module's id and its name: itself and the first.
_ties: dict[tuple[int, str], tuple[_Holder, _Holder]] = {}


def watch() -> None:
    modules = sys.modules["torch.nn.modules.module"]
    if hasattr(modules, "register_module_parameter_registration_hook"):
        modules.register_module_parameter_registration_hook(_on_registration)


def _on_registration(module: Module, name: str, parameter: Tensor) -> None:
    holder, first = (weakref.ref(module), name), _first_holders.get(id(parameter))
    if first and _held(first) is parameter and (first[0]() is not module or first[1] != name):
        _ties[id(module), name] = holder, first
        return
    _first_holders[id(parameter)] = holder
    if (id(module), name) in _ties and not reads.is_called_by_a_library(beyond="/torch/nn/"):
        del _ties[id(module), name]  # the job itself unties them


def _held(holder: _Holder) -> Tensor | None:
    module = holder[0]()
    return None if module is None else module._parameters.get(holder[1])


def named(models: Models) -> Iterator[tuple[str, str]]:
    """Yield the pairs of names that were tied. Where they still are, both are the same name."""
    for holders in list(_ties.values()):
        parameters: list[Any] = [_held(holder) for holder in holders]
        modules = [models.name_of(module()) for module, _ in holders]
        if None not in modules and all(parameter is not None for parameter in parameters):
            one, other = (
                models.parameters.get(id(parameter), [path(module or "", name)])[0]
                for parameter, module, (_, name) in zip(parameters, modules, holders)  # noqa: B905
            )
            yield one, other
