"""HTTP requests that wait out rate limits and passing failures."""

import time
from typing import Any

import requests

from driftbisect.util.errors import MachineError

TRIES = 4
TIMEOUT = 30
LONGEST_WAIT = 900


class Uncertain(MachineError):
    """The request failed in a way that leaves open whether it took effect."""


def send(
    who: str,
    method: str,
    url: str,
    repeatable: bool = True,
    missing_ok: bool = False,
    **options: Any,
) -> requests.Response:
    """Errors name `who` and never the URL, since a webhook's URL is its secret."""
    for attempt in range(TRIES):
        try:
            response = requests.request(method, url, timeout=TIMEOUT, **options)
        except requests.RequestException as error:
            problem, limited = type(error).__name__, None
        else:
            if response.ok or (missing_ok and response.status_code == 404):
                return response
            problem, limited = f"{response.status_code} {response.reason}", _rate_limit(response)
            if limited is None and response.status_code < 500:
                break
        if limited is None and not repeatable:
            raise Uncertain(f"{who} failed: {problem}")
        if attempt + 1 == TRIES or (limited or 0) > LONGEST_WAIT:
            break
        time.sleep(backoff(attempt) if limited is None else limited)
    raise MachineError(f"{who} failed: {problem}")


def backoff(attempt: int) -> float:
    return float(2**attempt)


def _rate_limit(response: requests.Response) -> float | None:
    """Seconds to wait, if the request was refused for coming too soon."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0.0, float(headers.get("x-ratelimit-reset", 0)) - time.time()) + 1
    return 60.0 if response.status_code == 429 or "rate limit" in response.text else None
