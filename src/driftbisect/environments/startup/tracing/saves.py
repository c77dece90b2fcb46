"""Picks a model's weights out of what a job saves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .models import plain
from .summaries import is_fractional

# Releases lay out an optimizer's state as they please, so that is left out.
_OF_A_MODEL = ("weight", "bias")


def weights_in(torch: Any, content: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Yield the tensors of each state dict in the content, by name."""
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if not (depth and isinstance(content, Mapping)):
        return
    is_a_state_dict = any(str(key).rpartition(".")[2] in _OF_A_MODEL for key in content)
    for key, value in content.items():
        if not isinstance(value, torch.Tensor):
            yield from weights_in(torch, value, depth - 1)
        elif is_fractional(value) and (is_a_state_dict or "." in str(key)):
            yield plain("", str(key)), value
