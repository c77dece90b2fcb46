"""Writes a value as the expression that gives it."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
from typing import Any

from .sources import NoScript, Symbol


def expression(value: Any) -> ast.expr:
    node = _expression(value)
    vars(node).update(is_computed=True)
    return node


def _expression(value: Any) -> ast.expr:
    if isinstance(value, enum.Enum):
        return ast.Attribute(_expression(type(value)), value.name, ast.Load())
    if (inspect.isclass(value) or inspect.isfunction(value)) and value.__qualname__.isidentifier():
        name = ast.Name(value.__name__, ast.Load())
        vars(name).update(symbol=Symbol(value.__module__, value.__name__))
        return name
    if dataclasses.is_dataclass(value):
        given = [f.name for f in dataclasses.fields(value) if f.init and not _is_default(value, f)]
        arguments = [ast.keyword(name, _expression(getattr(value, name))) for name in given]
        return ast.Call(_expression(type(value)), [], arguments)
    if type(value) in (tuple, list):
        kind = ast.Tuple if isinstance(value, tuple) else ast.List
        return kind(list(map(_expression, value)), ast.Load())
    if type(value) is dict:
        return ast.Dict(list(map(_expression, value)), list(map(_expression, value.values())))
    if value is None or type(value) in (bool, int, float, str, bytes):
        return ast.Constant(value)
    raise NoScript(f"a {type(value).__name__} cannot be written as code")


def _is_default(instance: object, field: dataclasses.Field[Any]) -> bool:
    default = field.default_factory() if callable(field.default_factory) else field.default
    return bool(getattr(instance, field.name) == default)
