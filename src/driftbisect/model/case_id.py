"""Splits case ids, and selects them by -k: words joined by `and`, `or`, `not` and brackets."""

import ast
import re
from collections.abc import Iterable

from driftbisect.util.errors import UsageError

_OPERATORS = ("and", "or", "not", "(", ")")
_TOKEN = re.compile(r"[()]|[^\s()]+")


def labels(case: str) -> list[str]:
    """Split an id such as zero[stage2,fp32] into the check's name and its parameters' labels."""
    return case.removesuffix("]").replace("[", ",").split(",")


def on_two_ranks(case: str) -> str:
    """Return the id that a case of several ranks has where the default is two."""
    return re.sub(r"ranks([3-9]|\d\d)\b", "ranks2", case)


def words(expression: str) -> list[str]:
    """Return the words that the expression looks for, without its operators."""
    return [token for token in _TOKEN.findall(expression.lower()) if token not in _OPERATORS]


def select(expression: str, ids: Iterable[str]) -> list[str]:
    """Return the ids that match. A word matches the ids that contain it, in any letter case.

    An expression that is itself an id selects that case alone, whatever characters it holds.
    """
    ids = list(ids)
    if expression in ids:
        return [expression]
    tokens = _TOKEN.findall(expression.lower())
    # As string literals, the words can hold anything and Python still parses the rest.
    source = " ".join(token if token in _OPERATORS else repr(token) for token in tokens)
    # Python would join two literals in a row into one.
    adjacent = re.search(r"""['"] ['"]""", source)
    try:
        tree = ast.parse(source or "''", mode="eval").body
        if adjacent:
            raise SyntaxError
        return [name for name in ids if _matches(tree, name.lower())]
    except (SyntaxError, RecursionError, MemoryError):
        raise UsageError(
            f"Cannot read -k '{expression}'. Join words with and, or and not, "
            "as in -k 'zero and (fp16 or bf16) and not offload'."
        ) from None


def _matches(node: ast.expr, name: str) -> bool:
    match node:
        case ast.Constant(value=str(word)):
            return word in name
        case ast.UnaryOp(operand=operand):
            return not _matches(operand, name)
        case ast.BoolOp(op=op, values=values):
            combine = all if isinstance(op, ast.And) else any
            return combine([_matches(value, name) for value in values])
    raise SyntaxError
