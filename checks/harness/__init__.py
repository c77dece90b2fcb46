"""Runs checks inside the stack under test.

Importing this package or a check needs only the standard library, so cases can be listed before
any environment exists.
"""

from .cases import Case, Skip, grid, pairs
from .plans import Training
from .trace import Trace

__all__ = ["Case", "Skip", "Trace", "Training", "grid", "pairs"]
