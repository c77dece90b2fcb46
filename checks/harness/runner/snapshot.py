"""Records the global state of some modules, so that what a case does to it can be undone."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_CONTAINERS = (dict, list, set, OrderedDict, defaultdict)


class Snapshot:
    """Holds the environment variables, and the attributes of the matching modules.

    It also covers the classes that those modules define, the instances of them that lie in a
    global, and the contents of any dictionary, list or set that one of these holds directly.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        """Each pattern is a regular expression for whole names of modules."""
        matches = re.compile("|".join(patterns)).fullmatch
        modules = {name: module for name, module in list(sys.modules.items()) if matches(name)}
        owners = {id(module): module for module in modules.values()}
        for module in modules.values():
            for value in list(vars(module).values()):
                kind = value if _is_class(value) else type(value)
                if kind.__module__ in modules and kind.__dictoffset__:
                    owners[id(value)] = value

        self._variables = dict(os.environ)
        self._attributes = [(owner, dict(vars(owner))) for owner in owners.values()]
        self._contents = [
            (value, value.copy())
            for _, attributes in self._attributes
            for name, value in attributes.items()
            if type(value) in _CONTAINERS and not name.startswith("__")
        ]

    def restore(self) -> None:
        for owner, attributes in self._attributes:
            if not _is_unchanged(vars(owner), attributes):
                _restore_attributes(owner, attributes)
        for container, contents in self._contents:
            if not _is_unchanged(container, contents):
                container.clear()
                refill = container.extend if isinstance(container, list) else container.update
                refill(contents)
        for name in os.environ.keys() - self._variables:
            del os.environ[name]
        os.environ.update(self._variables)


def _is_class(value: Any) -> bool:
    # isinstance() would read an attribute, which makes a lazy object import what it stands for.
    return issubclass(type(value), type)


def _is_unchanged(now: Any, before: Any) -> bool:
    """Compare by identity, since tensors cannot be compared with ==."""
    if len(now) != len(before) or not all(map(operator.is_, now, before)):
        return False
    return not isinstance(before, dict) or all(map(operator.is_, now.values(), before.values()))


def _restore_attributes(owner: Any, before: dict[str, Any]) -> None:
    now = dict(vars(owner))
    # A submodule stays imported, so its package must keep it.
    added = [name for name in now.keys() - before if not issubclass(type(now[name]), ModuleType)]
    changed = {name: old for name, old in before.items() if name not in now or now[name] is not old}
    if _is_class(owner):
        for name in added:
            type.__delattr__(owner, name)
        for name, value in changed.items():
            type.__setattr__(owner, name, value)
    else:
        for name in added:
            del vars(owner)[name]
        vars(owner).update(changed)
