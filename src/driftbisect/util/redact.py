"""Makes text from outside safe to keep and to show: no secrets, and no control characters.

Every text field of the report passes through `clean`, and so does every log.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator

from driftbisect.util import secrets
from driftbisect.util.secrets import Secret

MASK = "***"
# A shorter value would also match ordinary words. It is hidden only beside its name.
SHORTEST_SECRET = 6
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Terminals act on these, and XML parsers reject them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# The secrets that were given elsewhere than in the environment: each value, and its name.
_remembered: dict[str, str] = {}


def clean(text: str) -> str:
    """Remove colours and control characters, and replace each secret with ***."""
    text = _CONTROL.sub("", without_colours(re.sub("\r\n?", "\n", text)))
    return without_secrets(text)


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def without_secrets(text: str) -> str:
    for secret in reversed(merged(find(text))):
        text = text[: secret.start] + MASK + text[secret.end :]
    return text


def remember(name: str, value: str) -> None:
    """Hide this value from now on, like a secret of the environment."""
    _remembered[value] = name


def find(text: str) -> Iterator[Secret]:
    """Yield the places of the secrets whose values we know, and of whatever looks like one."""
    if len(text) < SHORTEST_SECRET:
        return
    for name, pattern in _known(tuple(os.environ.items()), tuple(_remembered.items())):
        for match in pattern.finditer(text):
            yield Secret(*match.span(), name)
    yield from secrets.find(text)


def merged(found: Iterable[Secret]) -> list[Secret]:
    """Sort secrets by their place, and join those that overlap."""
    kept: list[Secret] = []
    for secret in sorted(found, key=lambda secret: (secret.start, -secret.end)):
        if kept and secret.start < kept[-1].end:
            kept[-1] = kept[-1]._replace(end=max(kept[-1].end, secret.end))
        else:
            kept.append(secret)
    return kept


@functools.lru_cache(maxsize=1)
def _known(
    environment: tuple[tuple[str, str], ...], remembered: tuple[tuple[str, str], ...]
) -> list[tuple[str, re.Pattern[str]]]:
    """Return a pattern for each known secret, and for each line of one that has several."""
    named = [(name, value) for name, value in environment if secrets.is_secret(name, value)]
    named += [(name, value) for value, name in remembered]
    patterns = []
    for name, value in named:
        for part in dict.fromkeys(map(str.strip, [value, *value.splitlines()])):
            if len(part) >= SHORTEST_SECRET:
                patterns.append((name, re.compile("".join(map(_spellings, part)))))
    return patterns


def _spellings(character: str) -> str:
    """Return a pattern for a character as it is, or as repr, JSON or a URL would escape it."""
    if character.isascii() and character.isalnum():
        return character
    encoded = character.encode(errors="surrogateescape")
    plain = [character, "".join(f"%{byte:02X}" for byte in encoded)]
    if character == " ":
        plain.append("+")
    escaped = [
        character,
        character.encode("unicode_escape").decode().removeprefix("\\"),
        f"u{ord(character):04x}",
    ]
    as_is, after_backslash = ("|".join(map(re.escape, forms)) for forms in (plain, escaped))
    return rf"(?:{as_is}|\\{{1,4}}(?:{after_backslash}))"
