"""Parses the modules of a check and of the harness, and finds what each global name stands for."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Union

Import = Union[ast.Import, ast.ImportFrom]
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class NoScript(Exception):
    """Raised when a case cannot stand alone. The message says why."""


class Symbol(NamedTuple):
    """A global name, in the module that defines it or that it is imported from."""

    module: str
    name: str


def symbol_of(node: ast.AST) -> Symbol | None:
    """Return the global that a name, a definition or an imported name stands for."""
    return getattr(node, "symbol", None)


def symbols_in(node: ast.AST) -> list[Symbol]:
    return [symbol for symbol in map(symbol_of, ast.walk(node)) if symbol]


class Sources:
    """The modules whose code may go into a script: those in the folders, and some texts."""

    def __init__(self, folders: Sequence[Path], texts: Mapping[str, str]) -> None:
        self._folders = folders
        self._texts = texts
        self._trees: dict[str, ast.Module] = {}
        self._statements: dict[str, list[ast.stmt]] = {}
        # The statements that import each symbol which comes from elsewhere.
        self.imports: dict[Symbol, dict[str, Import]] = {}

    def is_ours(self, module: str) -> bool:
        if module in self._texts:
            return True
        top = module.partition(".")[0]
        spec = sys.modules[top].__spec__ if top in sys.modules else importlib.util.find_spec(top)
        places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
        return any(Path(p).is_relative_to(folder) for p in places for folder in self._folders)

    def statements(self, module: str) -> list[ast.stmt]:
        """Return the module's top-level statements, with each global name marked by its symbol."""
        if module not in self._statements:
            resolver = _Resolver(self, module)
            body = self.tree(module).body
            resolved = [resolver.visit(s) for s in body if not isinstance(s, _IMPORTS)]
            self._statements[module] = list(filter(None, resolved))
        return self._statements[module]

    def tree(self, module: str) -> ast.Module:
        if module not in self._trees:
            text = self._texts.get(module)
            if text is None:
                file = Path(str(importlib.import_module(module).__file__))
                text = importlib.util.decode_source(file.read_bytes())
            tree = self._trees[module] = ast.parse(text)
            _attach_comments(tree, text.split("\n"))
            vars(tree).update(names=bound_in(tree), imported=list(_imports_of(tree, self, module)))
        return self._trees[module]

    def find(self, module: str, name: str) -> Symbol | str | None:
        """Return the symbol behind a module's global name, or the module of ours that it names."""
        tree = vars(self.tree(module))
        found: Symbol | str | None = None
        for statement, alias in tree["imported"]:
            if alias.name == "*" or _bound_by(alias) == name:
                found = self._follow(module, statement, alias, name) or found
        if found is None and name in tree["names"]:
            return Symbol(module, name)
        if found is None and f"{module}.{name}" in sys.modules:
            return sys.modules[f"{module}.{name}"].__name__
        return found

    def _follow(
        self, module: str, statement: Import, alias: ast.alias, name: str
    ) -> Symbol | str | None:
        origin = origin_of(statement, alias, module)
        if isinstance(statement, ast.Import):
            target = origin if alias.asname else name
            if self.is_ours(origin):
                importlib.import_module(origin)
                return importlib.import_module(target).__name__
            symbol = Symbol(f"import {target}", name)
            single: Import = ast.Import([ast.alias(alias.name, alias.asname)])
        else:
            wanted = name if alias.name == "*" else alias.name
            if self.is_ours(origin):
                source = __import__(origin, fromlist=[wanted])
                value = getattr(source, wanted, None)
                if isinstance(value, ModuleType) and self.is_ours(value.__name__):
                    return value.__name__
                return self.find(source.__name__, wanted)
            if alias.name == "*" and not hasattr(importlib.import_module(origin), name):
                return None
            symbol = Symbol(f"from {origin} import {wanted}", name)
            single = ast.ImportFrom(origin, [ast.alias(wanted, alias.asname)], 0)
        vars(single.names[0]).update(symbol=symbol)
        self.imports.setdefault(symbol, {})[alias.name] = single
        return symbol


_IMPORTS = (ast.Import, ast.ImportFrom)


def origin_of(statement: Import, alias: ast.alias, module: str) -> str:
    """Return the absolute name of the module that is imported, or imported from."""
    if isinstance(statement, ast.Import):
        return alias.name
    package = sys.modules[module].__package__ if statement.level else None
    return importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)


def _imports_of(
    tree: ast.Module, sources: Sources, module: str
) -> Iterator[tuple[Import, ast.alias]]:
    """Yield the top-level imports. Those of our own modules count as such wherever they are."""
    for node in ast.walk(tree):
        if isinstance(node, _IMPORTS):
            for alias in node.names:
                if node in tree.body or sources.is_ours(origin_of(node, alias, module)):
                    vars(alias).update(is_global=True)
                    yield node, alias


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes inside this one, without looking into the scopes that it holds."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, SCOPES):
            yield from in_scope(child)


def bound_in(scope: ast.AST) -> list[str]:
    """Return a name for each time that a module, class, function or comprehension binds one."""
    names, foreign = [], []
    for node in in_scope(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.arg):
            names.append(node.arg)
        elif isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) and node.name:
            names.append(node.name)
        elif isinstance(node, ast.alias) and not hasattr(node, "is_global"):
            names.append(_bound_by(node))
        elif isinstance(node, ast.Global):
            foreign += node.names
    return [name for name in names if name not in foreign]


def _attach_comments(tree: ast.Module, lines: list[str]) -> None:
    """Give each statement the comment lines that stand right above it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            end = start = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]) - 1
            while start and lines[start - 1].startswith(" " * node.col_offset + "#"):
                start -= 1
            vars(node).update(comments=[line.strip() for line in lines[start:end]])


class _Resolver(ast.NodeTransformer):
    """Marks each global name with its symbol, and turns `module.name` into one such name."""

    def __init__(self, sources: Sources, module: str) -> None:
        self._sources = sources
        self._module = module
        self._scopes: list[tuple[ast.AST, set[str]]] = []

    @property
    def _locals(self) -> set[str]:
        """A class's names are visible in its body alone, and not in its methods."""
        visible = [s for s in self._scopes[:-1] if not isinstance(s[0], ast.ClassDef)]
        return set().union(*(names for _, names in visible + self._scopes[-1:]))

    def _find(self, node: ast.AST) -> Symbol | str | None:
        if isinstance(node, ast.Name) and node.id not in self._locals:
            return self._sources.find(self._module, node.id)
        if isinstance(node, ast.Attribute) and isinstance(owner := self._find(node.value), str):
            return self._sources.find(owner, node.attr)
        return None

    def visit(self, node: ast.AST) -> Any:
        found = self._find(node)
        if isinstance(found, Symbol):
            assert isinstance(node, (ast.Name, ast.Attribute))
            name = ast.Name(ast.unparse(node), node.ctx)
            vars(name).update(symbol=found, hidden_by=self._locals)
            return name
        if found:
            node = ast.Name(ast.unparse(node), ast.Load())
            vars(node).update(is_module=True)
            return node
        if isinstance(node, _IMPORTS):
            node.names = [alias for alias in node.names if not hasattr(alias, "is_global")]
            if not node.names:
                return None
        if isinstance(node, (*DEFINITIONS, ast.alias)) and not self._scopes:
            bound = _bound_by(node) if isinstance(node, ast.alias) else node.name
            vars(node).update(symbol=Symbol(self._module, bound))
        if isinstance(node, ast.AnnAssign):
            node = self._without_annotation(node)
        if isinstance(node, ast.Global):
            vars(node).update(module=self._module)
        return self._visit_scope(node) if isinstance(node, SCOPES) else self.generic_visit(node)

    def _without_annotation(self, node: ast.AnnAssign) -> ast.stmt:
        """A class keeps them, since they declare the fields of a dataclass."""
        if not node.value or (self._scopes and isinstance(self._scopes[-1][0], ast.ClassDef)):
            return node
        plain = ast.copy_location(ast.Assign([node.target], node.value), node)
        vars(plain).update(comments=vars(node)["comments"])
        return plain

    def _visit_scope(self, node: ast.AST) -> ast.AST:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            # Annotations would bring in definitions that nothing needs to run.
            node.returns = None
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
        # Decorators, bases, defaults and a comprehension's first source lie outside the scope.
        outside = [
            (node, "decorator_list"),
            (node, "bases"),
            (getattr(node, "args", None), "defaults"),
        ]
        resolved = [
            (o, f, list(map(self.visit, getattr(o, f)))) for o, f in outside if hasattr(o, f)
        ]
        loops = getattr(node, "generators", None)
        if loops:
            resolved.append((loops[0], "iter", self.visit(loops[0].iter)))
        for owner, field, _ in resolved:
            setattr(owner, field, [])
        self._scopes.append((node, set(bound_in(node))))
        self.generic_visit(node)
        self._scopes.pop()
        for owner, field, value in resolved:
            setattr(owner, field, value)
        return node
