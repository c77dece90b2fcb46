"""Finds the functions of a Python file, and says how one differs between two versions of the file.

Comments, docstrings, annotations and layout do not count. The constants that it names do.
"""

import ast
import copy
import difflib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

MOST_LINES = 200
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class _Source:
    lines: list[str]
    # By name, as in "Class.method". A property and its setter share one.
    functions: dict[str, list[ast.stmt]]
    constants: dict[str, ast.stmt]

    def of(self, name: str) -> list[ast.stmt]:
        """Return the constants that the function names, and then the function."""
        own = self.functions.get(name, [])
        used = {node.id for one in own for node in ast.walk(one) if isinstance(node, ast.Name)}
        return [*(node for key, node in sorted(self.constants.items()) if key in used), *own]

    def text(self, node: ast.stmt) -> list[str]:
        return self.lines[_first_line(node) - 1 : node.end_lineno]


def name_at(file: Path, line: int) -> str | None:
    """Return the function or method that holds the line. A nested function counts as its holder."""
    for name, nodes in _read(file).functions.items():
        if any(_first_line(node) <= line <= (node.end_lineno or 0) for node in nodes):
            return name
    return None


def diff(name: str, old: Path | None, new: Path | None) -> str:
    """Return how the function has changed, or nothing if it has not. A file may be missing."""
    sources = _read(old), _read(new)
    if sources[0].lines == sources[1].lines:
        return ""
    before, after = ([_meaning(node) for node in source.of(name)] for source in sources)
    if before == after:
        return ""
    texts = [[line for node in source.of(name) for line in source.text(node)] for source in sources]
    lines = list(difflib.unified_diff(texts[0], texts[1], lineterm=""))[2:]
    cut = [f"and {len(lines) - MOST_LINES} more lines"] if len(lines) > MOST_LINES else []
    return "\n".join([*lines[:MOST_LINES], *cut])


@functools.lru_cache(maxsize=512)
def _read(file: Path | None) -> _Source:
    try:
        text = decode_source(file.read_bytes()) if file else ""
        module = ast.parse(text)
    except (OSError, SyntaxError):  # such as the syntax of a newer Python than ours
        return _Source([], {}, {})
    functions: dict[str, list[ast.stmt]] = {}
    for name, node in _functions(module, ""):
        functions.setdefault(name, []).append(node)
    constants: dict[str, ast.stmt] = {
        target.id: node
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and not target.id.endswith(("_DOCSTRING", "_FOR_DOC"))
    }
    return _Source(text.split("\n"), functions, constants)


def _functions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _DEFINITIONS):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _functions(node, prefix)


def _first_line(node: ast.stmt) -> int:
    return min(one.lineno for one in [node, *getattr(node, "decorator_list", ())])


def _meaning(statement: ast.stmt) -> str:
    plain = copy.deepcopy(statement)
    for node in ast.walk(plain):
        if isinstance(node, _DEFINITIONS):
            node.returns = None
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(plain)
