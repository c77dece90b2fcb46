"""The formats of config files whose keys can be searched. Each keeps values as they are spelled.

Spelling matters, because readers differ: 1.0 is not 1 to Lightning, and 1e-4 is a number to
OmegaConf but a text to PyYAML.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any, Protocol

# Keys and their values. A section is itself such a mapping.
Contents = MutableMapping[Any, Any]


class Format(Protocol):
    """What each module in this folder provides."""

    def parse(self, text: str) -> Any:
        """Return the contents. Raise a ValueError for a text that is not of this format."""

    def spelling(self, value: Any) -> str:
        """Return the value on one line. Two values are the same if they are spelled alike."""

    def write(self, contents: Mapping[Any, Any], original: str) -> str:
        """Return the text of the original file, changed so as to have these contents."""
