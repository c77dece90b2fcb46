"""Collects the statements that a script's main program reaches, and no others."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ..cases import Case
from .pruning import Pruner, assigned_name, is_getattr_of_self
from .sources import NoScript, Sources, Symbol, in_scope, symbol_of, symbols_in

BUNDLED = Path(__file__).parents[2]
# A smaller dictionary is not worth cutting down.
SMALLEST_TABLE = 5
T = TypeVar("T")


@dataclass(eq=False)
class Statement:
    module: str
    line: int
    node: ast.stmt
    defines: set[Symbol]


@functools.cache
def is_bundled(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return bool(file and Path(file).is_relative_to(BUNDLED))


class Reach:
    """Follows names from statement to statement, until it meets nothing new.

    Of a case's class, it takes the methods that are named somewhere. For a bundled check, it also
    takes only those entries of a table whose keys are named. The user's code is never pruned.
    """

    def __init__(self, sources: Sources, case: Case, provided: Mapping[Symbol, Symbol]) -> None:
        """`provided` has the symbols that the main program defines anew."""
        self._sources = sources
        self._case = case
        self._provided = provided
        self._is_bundled = is_bundled(type(case).__module__)
        self._is_only_case = self._is_bundled and not case.baselines
        self._modules: dict[str, list[Statement]] = {}
        self._pruned: dict[Statement, list[Statement]] = {}
        # What the code that is reached so far names. These only grow.
        self._names: set[str] = set()
        self._strings: set[str] = set()
        self._taken_from_a_base: set[str] = set()
        # The names that are used for more than to look up a key.
        self._used_whole: set[Symbol | str] = set()

    def from_main(self, main: str, nodes: list[ast.stmt]) -> list[Statement]:
        self._modules[main] = [Statement(main, n.lineno, n, _defined_by(n, main)) for n in nodes]
        facts: list[Sized] = [self._names, self._strings, self._taken_from_a_base, self._used_whole]
        while True:
            before = list(map(len, facts))
            reached = list(self._follow(self._modules[main]))
            if before == list(map(len, facts)):
                return reached

    def _follow(self, start: list[Statement]) -> Iterator[Statement]:
        waiting, followed = list(start), set(self._sources.imports)
        for whole in waiting:  # the list grows as statements are reached
            for statement in self._prune(whole):
                yield statement
                nodes: list[ast.AST] = [statement.node]
                for node in nodes:
                    self._choose_parts(node, statement.module)
                    nodes += ast.iter_child_nodes(node)
                    self._learn(node)
                    if (symbol := symbol_of(node)) and symbol not in followed:
                        followed.add(symbol)
                        waiting += [s for s in self._needed_for(symbol) if s not in waiting]

    def _needed_for(self, symbol: Symbol) -> list[Statement]:
        if symbol in self._sources.imports:
            return []
        if symbol.module not in self._modules and not self._sources.is_ours(symbol.module):
            raise NoScript(f"a field of the case holds {'.'.join(symbol)}")
        found = self._statements(symbol.module)
        return [s for s in found if symbol in s.defines or self._may_have_an_effect(s)]

    def _may_have_an_effect(self, statement: Statement) -> bool:
        """A statement of the user's may be there for more than the names that it defines."""
        if is_bundled(statement.module):
            return False
        decorators = getattr(statement.node, "decorator_list", [])
        symbols = [symbol for decorator in decorators for symbol in symbols_in(decorator)]
        return not statement.defines or any(s not in self._sources.imports for s in symbols)

    def _statements(self, module: str) -> list[Statement]:
        if module not in self._modules:
            self._modules[module] = [
                Statement(module, node.lineno, node, _defined_by(node, module))
                for node in self._sources.statements(module)
                if not _does_nothing_on_import(node)
            ]
        return self._modules[module]

    def _prune(self, statement: Statement) -> list[Statement]:
        if statement not in self._pruned:
            tree = ast.Module([statement.node], [])
            if is_bundled(statement.module):
                Pruner(self._case if self._is_only_case else None).visit(tree)
            for node in ast.walk(tree):
                if (symbol := symbol_of(node)) and symbol in self._provided:
                    vars(node).update(symbol=self._provided[symbol])
                if table := _table_looked_into(node):
                    vars(table).update(is_looked_into=True)
            self._pruned[statement] = [replace(statement, node=node) for node in tree.body]
        return self._pruned[statement]

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Attribute):
            self._names.add(node.attr)
            if symbol_of(node.value) or isinstance(node.value, ast.Call):  # such as super()
                self._taken_from_a_base.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            self._strings.add(node.value)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self._names.add(node.id)
            if not hasattr(node, "is_looked_into"):
                self._used_whole.add(symbol_of(node) or node.id)
        elif isinstance(node, ast.AugAssign):
            self._names.add(ast.unparse(node.target))
        elif isinstance(node, ast.Call) and is_getattr_of_self(node):
            self._names.update([] if isinstance(node.args[1], ast.Constant) else dir(self._case))

    def _choose_parts(self, node: ast.AST, module: str) -> None:
        """Leave a class, a function or a table with those of its parts that are named so far."""
        name, table = assigned_name(node), getattr(node, "value", None)
        if isinstance(node, ast.ClassDef) and symbol_of(node):
            kind = getattr(sys.modules[module], node.name, None)
            if isinstance(kind, type) and issubclass(kind, Case):
                node.body = [m for m in _whole(node, node.body) if self._is_needed(m, kind)]
        elif isinstance(node, ast.FunctionDef) and is_bundled(module):
            node.body = [s for s in _whole(node, node.body) if not self._is_never_read(s)]
        elif name and isinstance(table, ast.Dict) and not hasattr(table, "is_computed"):
            entries = _whole(table, list(zip(table.keys, table.values)))
            is_table = (symbol_of(name) or name.id) not in self._used_whole
            if self._is_bundled and is_table and len(entries) >= SMALLEST_TABLE:
                entries = [entry for entry in entries if self._may_be_chosen(entry[0])]
            table.keys, table.values = [key for key, _ in entries], [value for _, value in entries]

    def _is_needed(self, member: ast.stmt, kind: type) -> bool:
        """Return whether a statement in the body of a case's class is needed."""
        target = assigned_name(member) if isinstance(member, ast.Assign) else None
        name = member.name if isinstance(member, ast.FunctionDef) else target and target.id
        if not name or name.startswith("__"):
            return True
        if self._is_only_case and isinstance(self._case, kind):
            owner = next(base for base in type(self._case).__mro__ if name in vars(base))
            if owner is not kind and name not in self._taken_from_a_base:
                return False
        return name in self._names or name in self._strings

    def _is_never_read(self, statement: ast.stmt) -> bool:
        name = assigned_name(statement)
        if name is None or symbol_of(name) or name.id in self._names:
            return False
        return not any(isinstance(node, ast.Call) for node in ast.walk(statement))

    def _may_be_chosen(self, key: ast.expr | None) -> bool:
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
            return True
        fields = [value for value in vars(self._case).values() if isinstance(value, str)]
        return key.value in self._strings or any(key.value in value for value in fields)


def _whole(node: ast.AST, parts: list[T]) -> list[T]:
    """Return all the parts that the node had before any were left out."""
    whole: list[T] = vars(node).setdefault("whole", parts)
    return whole


def _table_looked_into(node: ast.AST) -> ast.expr | None:
    """Return the table of `table[key]`, `table.get(key)` or `key in table`."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        return node.value
    if isinstance(node, ast.Attribute) and node.attr == "get":
        return node.value
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
        return node.comparators[0]
    return None


def _does_nothing_on_import(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _defined_by(statement: ast.stmt, module: str) -> set[Symbol]:
    """Return the module's globals that the statement binds, or changes in place."""
    defined = set()
    for node in in_scope(ast.Module([statement], [])):
        target: ast.AST = node
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            if isinstance(node.value.func, ast.Attribute):  # such as TABLE.update(...)
                target = node.value.func
        elif isinstance(getattr(node, "ctx", None), ast.Load):
            continue
        while isinstance(target, (ast.Attribute, ast.Subscript)):
            target = target.value
        defined.add(symbol_of(target))
    return {symbol for symbol in defined if symbol and symbol.module == module}
