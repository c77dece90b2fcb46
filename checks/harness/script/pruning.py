"""Cuts a bundled statement down to what one case can run of it."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import json
import re
import sys
from typing import Any

from . import purity
from .sources import SCOPES, NoScript, bound_in, symbol_of
from .values import expression

# These share work between cases, or turn a failure into a skip. A script has one case, which was
# no skip. So it needs none of them as a decorator, a context manager or a call of its own.
_FOR_THE_RUNNER = re.compile(r"harness\.(_memo\..*|.*\.(refusal_is_a_skip|(prove|require)\w*))")
_PURE_BUILTINS = {f.__name__: f for f in (all, any, bool, dict, int, len, list, max, min, str)}
_UNKNOWN = object()


class Pruner(ast.NodeTransformer):
    """Drops the branches that are not taken, and writes out the dictionaries that are computed.

    It evaluates whatever depends only on constants, the settings, the device and `case`. No stack
    is installed meanwhile, so nothing that asks a library can be evaluated. Nor is what needs a
    file that the case writes.
    """

    def __init__(self, case: object = None) -> None:
        """`case` is the one value of `self` in its class and its bases, if there is only one."""
        self._case = case
        self._known: dict[str, Any] = {}
        self._bound: list[str] = []
        self._class: type | None = None
        self._methods: list[ast.stmt] = []

    def _value(self, node: ast.expr) -> Any:
        values = {}
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                values[part.id] = self._value_of_name(part)
                if values[part.id] is _UNKNOWN:
                    return _UNKNOWN
        # A call that has nothing to do with the case asks about the machine or the stack.
        if "self" not in values and any(isinstance(part, ast.Call) for part in ast.walk(node)):
            return _UNKNOWN
        tree = ast.fix_missing_locations(ast.Expression(node))
        try:
            with purity.required():
                return eval(compile(tree, "<check>", "eval"), values)
        except (Exception, purity.Impure):
            return _UNKNOWN

    def _value_of_name(self, name: ast.Name) -> Any:
        symbol = symbol_of(name)
        if symbol is None:
            return {**_PURE_BUILTINS, **self._known}.get(name.id, _UNKNOWN)
        value = getattr(sys.modules.get(symbol.module), symbol.name, _UNKNOWN)
        return value if callable(value) or symbol.name.isupper() else _UNKNOWN

    def _truth(self, test: ast.expr) -> bool | None:
        if isinstance(test, ast.BoolOp):
            decisive = isinstance(test.op, ast.Or)
            while len(test.values) > 1 and self._truth(test.values[0]) is (not decisive):
                del test.values[0]
            first = self._truth(test.values[0])
            return first if first is decisive or len(test.values) == 1 else None
        value = self._value(test)
        return None if value is _UNKNOWN else bool(value)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.Call, ast.Attribute, ast.Subscript)):
            is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            if is_read and _is_json_object(value := self._value(node)):
                return expression(value)
        if not isinstance(node, SCOPES):
            return super().visit(node)
        outer = self._known, self._bound
        self._bound = bound_in(node)
        self._known = {k: v for k, v in self._known.items() if k not in self._bound}
        node = super().visit(node)
        self._known, self._bound = outer
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for _, block in ast.iter_fields(node):
            for index, statement in enumerate(block if isinstance(block, list) else []):
                if isinstance(statement, (ast.Return, ast.Raise, ast.Continue, ast.Break)):
                    del block[index + 1 :]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for kind in type(self._case).__mro__:
            if symbol_of(node) == (kind.__module__, kind.__name__):
                self._class, self._methods = kind, list(node.body)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [d for d in node.decorator_list if not _is_for_the_runner(d)]
        if (symbol := symbol_of(node)) and _reads_bundled_files(node):
            contents = getattr(sys.modules[symbol.module], symbol.name)()
            node.body = [ast.Return(expression(contents))]
        if node in self._methods:
            self._known["self"] = self._case
            self._write_out(node)
        if self._bound.count("device") == 1 and any(a.arg == "device" for a in node.args.args):
            self._known["device"] = "cpu"
        return self.generic_visit(node)

    def _write_out(self, method: ast.FunctionDef) -> None:
        """If the method is a property that gives a dataclass, make it return just that."""
        owner = next(kind for kind in type(self._case).__mro__ if method.name in vars(kind))
        member = vars(owner)[method.name]
        if isinstance(member, property) and owner is self._class:
            value = self._value(ast.parse(f"self.{method.name}", mode="eval").body)
            if dataclasses.is_dataclass(value):
                with contextlib.suppress(NoScript):
                    method.body = [ast.Return(expression(value))]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        name = assigned_name(node)
        if name and self._bound.count(name.id) == 1:
            value = self._value(node.value)
            if value is None or isinstance(value, (int, float, str)):
                self._known[name.id] = value
        return self.generic_visit(node)

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        truth = self._truth(node.test)
        if truth is None:
            return self.generic_visit(node)
        taken = node.body if truth else node.orelse
        if isinstance(taken, ast.expr):
            return self.visit(taken)
        return vars(self.generic_visit(ast.Module(taken, [])))["body"]

    visit_IfExp = visit_If

    def visit_With(self, node: ast.With) -> Any:
        node.items = [item for item in node.items if not _is_for_the_runner(item.context_expr)]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if _is_for_the_runner(node.value) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        """Turn `getattr(self, name)` into `self.name`, so that the other methods can go."""
        if is_getattr_of_self(node) and "self" in self._known:
            name = self._value(node.args[1])
            if isinstance(name, str) and hasattr(self._case, name):
                return ast.Attribute(node.args[0], name, ast.Load())
        return self.generic_visit(node)


def _is_for_the_runner(node: ast.expr) -> bool:
    symbol = symbol_of(node.func if isinstance(node, ast.Call) else node)
    return bool(symbol and _FOR_THE_RUNNER.fullmatch(".".join(symbol)))


def is_getattr_of_self(call: ast.Call) -> bool:
    return [getattr(part, "id", "") for part in (call.func, *call.args[:1])] == ["getattr", "self"]


def assigned_name(node: ast.AST) -> ast.Name | None:
    """Return the name, if the node is an assignment to a single one."""
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    return targets[0] if len(targets) == 1 and isinstance(targets[0], ast.Name) else None


def _reads_bundled_files(function: ast.FunctionDef) -> bool:
    """A function that has no parameters and uses `__file__` always returns the same."""
    names = [node.id for node in ast.walk(function) if isinstance(node, ast.Name)]
    return "__file__" in names and not function.args.args


def _is_json_object(value: object) -> bool:
    try:
        return type(value) is dict and json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False
