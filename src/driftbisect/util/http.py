"""Sends HTTP requests, and tries again after a rate limit or a temporary failure."""

import time
from collections.abc import Callable
from typing import Any

import requests

from driftbisect.util.errors import MachineError

TRIES = 4
# In seconds: the time limit of one request, and the longest rate limit that is waited out.
TIMEOUT = 30
LONGEST_WAIT = 900


class Uncertain(MachineError):
    """The request failed in a way that leaves open whether it took effect."""


def send(
    service: str,
    method: str,
    url: str,
    is_success: Callable[[requests.Response], bool],
    repeatable: bool = True,
    **options: Any,
) -> requests.Response:
    """Send a request, and return the response only if `is_success` accepts it.

    A status of 200 proves little, since a proxy's login page has it too. Errors name the `service`
    and never the URL, which for a webhook is a secret. A request that is not `repeatable` is sent
    again only after a rate limit.
    """
    # A redirect would turn a POST into a GET, and the message would be lost.
    options["allow_redirects"] = method == "GET"
    for attempt in range(TRIES):
        try:
            response = requests.request(method, url, timeout=TIMEOUT, **options)
        except requests.RequestException as error:
            problem, wait = type(error).__name__, None
        else:
            if is_success(response):
                return response
            problem, wait = _describe(response), _rate_limit(response)
            if wait is None and response.status_code < 500:
                break
        if wait is None and not repeatable:
            raise Uncertain(f"{service} failed: {problem}")
        if attempt + 1 == TRIES or (wait or 0) > LONGEST_WAIT:
            break
        time.sleep(backoff(attempt) if wait is None else wait)
    raise MachineError(f"{service} failed: {problem}")


def backoff(attempt: int) -> float:
    """Return the seconds to wait after a failed attempt. The first attempt is number 0."""
    return float(2**attempt)


def _describe(response: requests.Response) -> str:
    """Say what is wrong with a response that was not accepted."""
    status = f"{response.status_code} {response.reason}"
    if response.status_code < 400:
        return f"{status}, which is not how that service confirms a request. Check its address."
    return status


def _rate_limit(response: requests.Response) -> float | None:
    """Return the seconds to wait if the request was refused for coming too soon."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0.0, float(headers.get("x-ratelimit-reset", 0)) - time.time()) + 1
    return 60.0 if response.status_code == 429 or "rate limit" in response.text else None
