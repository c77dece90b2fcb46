"""Keeps logins apart from the addresses that they belong to.

An address loses its login as soon as it is read, so no stack, key, report or command line can hold
one. The login is put back only into a request, or into a private file that uv reads.
"""

import re
from urllib.parse import quote, unquote, urlsplit

_LOGIN = re.compile(r"(https?://)([^/\s]+)@([^\s@#]+)")
_ADDRESS = re.compile(r"https?://[^\s\"']+")
# "user:password" as a URL spells it, by the address that it came with.
_logins: dict[str, str] = {}


def strip(text: str) -> str:
    """Return the text with no login in any of its addresses, and remember those logins."""

    def remove(match: re.Match[str]) -> str:
        scheme, login, rest = match.groups()
        if "***" not in login:  # uv prints a masked one
            _logins[(scheme + rest).rstrip("/")] = login
        return scheme + rest

    return _LOGIN.sub(remove, text)


def remember(address: str, user: str, password: str) -> None:
    _logins[address.rstrip("/")] = f"{quote(user, safe='')}:{quote(password, safe='')}"


def restore(text: str) -> str:
    """Return the text with the remembered login in each of its addresses."""

    def insert(match: re.Match[str]) -> str:
        login = _login(strip(match[0]), whole_host=False)
        return strip(match[0]).replace("://", f"://{login}@", 1) if login else match[0]

    return _ADDRESS.sub(insert, text)


def for_request(address: str) -> tuple[str, str] | None:
    """Return the user and password for an address. As in uv, a login serves its whole host."""
    login = _login(address, whole_host=True)
    if login is None:
        return None
    user, _, password = login.partition(":")
    return unquote(user), unquote(password)


def _login(address: str, whole_host: bool) -> str | None:
    on_host = [known for known in _logins if urlsplit(known)[:2] == urlsplit(address)[:2]]
    above = [known for known in on_host if address.startswith(known)]
    if above:
        return _logins[max(above, key=len)]
    return _logins[on_host[0]] if whole_host and on_host else None
