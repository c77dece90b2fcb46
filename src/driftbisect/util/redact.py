"""Makes text from outside safe to keep and to show."""

import functools
import os
import re

_SECRET_NAME = re.compile(r"TOKEN(?!IZER)|SECRET|PASSWORD|PASSWD|CREDENTIAL|_KEY\b|WEBHOOK", re.I)
_SHORTEST_SECRET = 8
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Terminals act on these, and XML parsers reject them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def clean(text: str) -> str:
    """Without control characters, credentials in URLs, or secrets from the environment."""
    text = _CONTROL.sub("", without_colours(re.sub("\r\n?", "\n", text)))
    for name in _secret_names(tuple(os.environ)) if len(text) >= _SHORTEST_SECRET else []:
        if len(os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(os.environ[name], "***")
    return _URL_CREDENTIALS.sub("***@", text)


@functools.cache
def _secret_names(names: tuple[str, ...]) -> list[str]:
    return list(filter(_SECRET_NAME.search, names))


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)
