"""Lets a check tell a release that lacks a feature from one in which the feature crashes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from .cases import Skip

_REFUSAL = re.compile(
    r"(not|not yet|not currently|no longer|only) support|unsupported (?!operand)|version must be"
    r"|not compatible with this model|Please provide policy",
    re.I,
)


@contextlib.contextmanager
def refusal_is_a_skip() -> Iterator[None]:
    """Around the call that turns a feature on, which a release may lack and say so."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NotImplementedError) or _REFUSAL.search(str(error)):
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise Skip(f"the library refuses this: {reason}") from error
        raise
