"""Stops the job before Python sends a request that could store something on a server."""

from __future__ import annotations

import os
import re
from typing import Any

from ..patching import Function, after_import, wrap
from .stopping import stop

# The start of such a request, whichever client has made it.
_STORING = re.compile(rb"(?:POST|PUT|PATCH|DELETE) (\S+) HTTP/1")
_HOST = re.compile(rb"\r\nhost: *(?:\[(.+?)\]|([^:\r]+))", re.I)
# These only ask: for the hub's list of files, or for the token that a download needs.
_QUESTION = re.compile(rb"/paths-info/|/token/?(\?|$)")
_ALLOWED_HOSTS = os.environ.get("DRIFTBISECT_MAY_POST_TO", "").split()
_LONGEST_HEAD = 8192


def watch() -> None:
    after_import("socket", _watch_sockets)
    after_import("ssl", _watch_tls)


def _watch_sockets(socket: Any) -> None:
    for name in ("send", "sendall"):
        wrap(socket.socket, name, _send)
    wrap(socket.socket, "sendmsg", _send_parts)


def _watch_tls(ssl: Any) -> None:
    wrap(ssl.SSLSocket, "send", _send)
    for connection in (ssl.SSLSocket, ssl.SSLObject):
        wrap(connection, "write", _send)


def _send(usual: Function, connection: Any, data: Any, *rest: Any, **options: Any) -> Any:
    _check(data)
    return usual(connection, data, *rest, **options)


def _send_parts(usual: Function, connection: Any, parts: Any, *rest: Any) -> Any:
    listed = list(parts)
    for part in listed:
        _check(part)
    return usual(connection, listed, *rest)


def _check(data: Any) -> None:
    head = bytes(data[:_LONGEST_HEAD]) if isinstance(data, (bytes, bytearray, memoryview)) else b""
    if (request := _STORING.match(head)) and not _QUESTION.search(request[1]):
        named = _HOST.search(head)
        host = (named[1] or named[2]).decode("latin-1").lower() if named else "a server"
        # The path is left out, since it may be a secret.
        if host not in _ALLOWED_HOSTS:
            stop(f"it would send data to {host}. If the job needs that, add --may-post-to {host}")
