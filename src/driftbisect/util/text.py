"""Shortens counts, lists and logs for messages."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 case" or "3 cases"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 4) -> str:
    """List the first few names, as in "a, b and 5 more"."""
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest} more" if rest > 0 else "")


def spread(items: Sequence[T], most: int) -> list[T]:
    """Pick at most this many items: the first, the last, and evenly spaced ones between them."""
    if len(items) <= most:
        return list(items)
    positions = {round(step * (len(items) - 1) / (most - 1)) for step in range(most)}
    return [items[position] for position in sorted(positions)]


def last_lines(text: str, limit: int = 20) -> str:
    return "\n".join(text.rstrip().splitlines()[-limit:])
