"""Writes statements from several modules as one module, with the check's own code first."""

from __future__ import annotations

import ast
import builtins
import itertools
from collections.abc import Iterator, Mapping, Sequence

from .reach import Statement
from .sources import DEFINITIONS, Import, NoScript, Symbol, symbol_of, symbols_in


def as_one_module(
    sections: Mapping[str, Sequence[Statement]],
    imports: Mapping[Symbol, Mapping[str, Import]],
    main: str,
) -> str:
    """`sections` has the statements by heading, as they should be read. The last starts the run."""
    statements = []
    for heading, members in sections.items():
        statements += [Statement("", 0, _comment(f"# --- {heading}"), set()), *members]
    ordered = _in_working_order(statements)
    used = {symbol for statement in ordered for symbol in symbols_in(statement.node)}
    # `import importlib` may rely on an `import importlib.util` beside it.
    head = [node for symbol in sorted(used) for node in imports.get(symbol, {}).values()]
    tree = ast.Module([*head, *(statement.node for statement in ordered)], [])
    _rename(tree, _names(tree, main))
    _tidy(tree)
    return "from __future__ import annotations\n" + ast.unparse(ast.fix_missing_locations(tree))


def _in_working_order(statements: Sequence[Statement]) -> list[Statement]:
    """Move a statement up only where an earlier one cannot be executed without it."""
    defining: dict[Symbol, list[Statement]] = {}
    for statement in statements[:-1]:
        for symbol in statement.defines:
            defining.setdefault(symbol, []).append(statement)
    ordered: list[Statement] = []
    seen = {statements[-1]}

    def place(statement: Statement) -> None:
        if statement in seen:
            return
        seen.add(statement)
        named, called = _used_at_once(statement.node)
        for symbol in called:  # the list grows with whatever the called code may use
            inside = [s for other in defining.get(symbol, []) for s in symbols_in(other.node)]
            called += [s for s in dict.fromkeys(inside) if s not in called]
        for symbol in [*named, *called]:
            for other in defining.get(symbol, []):
                if other.module != statement.module or other.line < statement.line:
                    place(other)
        ordered.append(statement)

    for statement in statements:
        place(statement)
    return [*ordered, statements[-1]]


def _used_at_once(statement: ast.stmt) -> tuple[list[Symbol], list[Symbol]]:
    """Return the symbols that executing the statement needs, and those that it may call."""
    nodes = list(_executed(statement))
    # An attribute may be a property.
    calls: list[ast.AST] = [node for node in nodes if isinstance(node, (ast.Call, ast.Attribute))]
    calls += [d for node in nodes for d in getattr(node, "decorator_list", [])]
    named = [symbol for symbol in map(symbol_of, nodes) if symbol]
    return named, [symbol for call in calls for symbol in symbols_in(call)]


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
    children = [*getattr(node, "decorator_list", []), vars(node)["args"]] if is_function else None
    for child in children or ast.iter_child_nodes(node):
        yield from _executed(child)


def _names(tree: ast.Module, main: str) -> dict[Symbol, str]:
    """Give each symbol a name that no other has, and that no local hides where it is used."""
    uses: dict[Symbol, list[ast.AST]] = {}
    for node in (node for statement in tree.body for node in ast.walk(statement)):
        if hasattr(node, "is_module") or getattr(node, "id", "") == "__file__":
            raise NoScript(f"the check needs {ast.unparse(node)}, which a script does not have")
        if symbol := symbol_of(node):
            uses.setdefault(symbol, []).append(node)
    names: dict[Symbol, str] = {}
    for symbol in sorted(uses, key=lambda symbol: symbol.module != main):
        taken = {*names.values(), *dir(builtins)}
        taken.update(*(getattr(node, "hidden_by", ()) for node in uses[symbol]))
        # `models.build` says more as `models_build` than as `build`.
        dotted = [node.id for node in uses[symbol] if isinstance(node, ast.Name) and "." in node.id]
        prefix = (dotted[0] if dotted else ".".join(symbol)).split(".")[-2].split()[-1]
        longer = f"{prefix.upper() if symbol.name.isupper() else prefix}_{symbol.name.lstrip('_')}"
        first = longer if dotted and symbol.name.islower() else symbol.name
        numbered = (f"{longer}{number}" for number in itertools.count(2))
        names[symbol] = next(
            n for n in itertools.chain([first, longer], numbered) if n not in taken
        )
    return names


def _rename(tree: ast.Module, names: Mapping[Symbol, str]) -> None:
    for node in ast.walk(tree):
        symbol = symbol_of(node)
        if isinstance(node, ast.Global):
            node.names = [names.get(Symbol(vars(node)["module"], n), n) for n in node.names]
        elif symbol and isinstance(node, ast.Name):
            node.id = names[symbol]
        elif symbol and isinstance(node, DEFINITIONS):
            node.name = names[symbol]
        elif symbol and isinstance(node, ast.alias) and names[symbol] != symbol.name:
            node.asname = names[symbol]


def _tidy(tree: ast.Module) -> None:
    """Put the comments back, keep the first paragraph of each docstring, and fill empty blocks."""
    for node in list(ast.walk(tree)):
        if isinstance(node, DEFINITIONS) and (docstring := ast.get_docstring(node, clean=False)):
            node.body[0] = ast.Expr(ast.Constant(docstring.partition("\n\n")[0]))
        block = getattr(node, "body", None)
        if isinstance(block, list):
            block[:] = [part for s in block or [ast.Pass()] for part in _with_comments(s)]


def _with_comments(statement: ast.stmt) -> list[ast.stmt]:
    return [*map(_comment, getattr(statement, "comments", [])), statement]


def _comment(line: str) -> ast.stmt:
    """`ast` has no node for a comment, but it writes a name as it is."""
    return ast.Expr(ast.Name(line, ast.Load()))
