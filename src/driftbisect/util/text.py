"""Short forms of counts, lists and logs."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 4) -> str:
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest} more" if rest > 0 else "")


def spread(items: Sequence[T], most: int) -> list[T]:
    """Both ends, and evenly spaced items between them."""
    positions = {round(step * (len(items) - 1) / (most - 1)) for step in range(most)}
    return [items[position] for position in sorted(positions)]


def last_lines(text: str, limit: int = 20) -> str:
    return "\n".join(text.rstrip().splitlines()[-limit:])
