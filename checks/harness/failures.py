"""Lets a check tell a release that lacks a feature from one in which the feature crashes."""

from __future__ import annotations

import contextlib
import dis
import re
from collections.abc import Iterator

from .cases import Skip

_REFUSAL = re.compile(
    r"(not|not yet|not currently|no longer|only) support|unsupported|version must be"
    r"|(has been|was) removed|not (yet )?compatible with (this model|ZeRO)|Please provide policy",
    re.I,
)
# These are mistakes in code, even where their text says "not supported", as in `1 > None`.
_MISTAKES = (ArithmeticError, AttributeError, LookupError, NameError, TypeError)
# torch raises a NotImplementedError with this text when a library forgets to load a weight.
_UNLOADED_WEIGHT = "Cannot copy out of meta tensor"


@contextlib.contextmanager
def refusal_is_a_skip() -> Iterator[None]:
    """Skip the case if the code inside says that it does not support what it is asked to do.

    Put it around the call that turns a feature on. Any other error stays an error.
    """
    try:
        yield
    except Exception as error:
        if _is_refusal(error):
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise Skip(f"the library refuses this: {reason}") from error
        raise


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, _MISTAKES) or not _is_deliberate(error):
        return False
    if isinstance(error, NotImplementedError):
        return _UNLOADED_WEIGHT not in str(error)
    return bool(_REFUSAL.search(str(error)))


def _is_deliberate(error: Exception) -> bool:
    """Return whether a `raise` or an `assert` made the error, and not an operation that failed."""
    if type(error).__name__ == "ValidationError":
        return True  # pydantic passes on a validator's `raise` from compiled code
    last = error.__traceback__
    assert last
    while last.tb_next:
        last = last.tb_next
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
