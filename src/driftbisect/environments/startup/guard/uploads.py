"""Stops the job before Python sends a request that could store something on a server."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ..patching import after_import, wrap
from .stopping import stop

Function = Callable[..., Any]

_STORING = ("POST", "PUT", "PATCH", "DELETE")
# These only ask: for the hub's list of files, or for the token that a download needs.
_QUESTION = re.compile(r"/paths-info/|/token/?(\?|$)")
_ALLOWED_HOSTS = os.environ.get("DRIFTBISECT_MAY_POST_TO", "").split()


def watch() -> None:
    sys.addaudithook(_on_event)
    after_import("httpcore", _watch_httpx)
    after_import("aiohttp.client", lambda module: wrap(module.ClientSession, "_request", _aiohttp))
    after_import("huggingface_hub.hf_api", _watch_the_hub)


def _check(method: str, host: str, path: str) -> None:
    if method.upper() in _STORING and host not in _ALLOWED_HOSTS and not _QUESTION.search(path):
        # The path is left out, since it may be a secret.
        stop(
            f"it would send data to {host}. If the job needs that server, add --may-post-to {host}"
        )


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """This sees urllib, requests and boto3."""
    if event == "http.client.send" and isinstance(arguments[1], bytes):
        connection, data = arguments
        if line := re.match(rb"([A-Z]+) (\S+) HTTP/1", data):
            host = connection._tunnel_host or connection.host
            _check(line[1].decode(), host, line[2].decode("latin-1"))


def _watch_httpx(httpcore: Any) -> None:
    def send(usual: Function, pool: Any, request: Any) -> Any:
        _check(request.method.decode(), request.url.host.decode(), request.url.target.decode())
        return usual(pool, request)

    wrap(httpcore.ConnectionPool, "handle_request", send)
    wrap(httpcore.AsyncConnectionPool, "handle_async_request", send)


def _aiohttp(usual: Function, session: Any, method: str, url: Any, **options: Any) -> Any:
    address = session._build_url(url)
    _check(method, address.host or "", address.path)
    return usual(session, method, url, **options)


def _watch_the_hub(hf_api: Any) -> None:
    """Trainer creates its repository before it trains. The job goes on until it would push."""

    def create_repo(api: Any, repo_id: str, **_: Any) -> Any:
        owner = "" if "/" in repo_id else "nobody/"
        return hf_api.RepoUrl(f"{api.endpoint}/{owner}{repo_id}", endpoint=api.endpoint)

    hf_api.HfApi.create_repo = create_repo
    hf_api.create_repo = hf_api.api.create_repo
