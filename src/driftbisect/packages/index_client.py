"""Sends requests to an index with the logins, certificates and proxies that uv would use."""

import functools
import shutil
import ssl
import subprocess
import warnings
from collections.abc import Sequence
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InsecureRequestWarning

from driftbisect.packages import credentials, settings, uv

TIMEOUT = 30
REFUSED = (401, 403)


class IndexClient:
    def __init__(self, trusted_hosts: Sequence[str] = ()) -> None:
        # Certificates go unchecked only for a host that the user has named.
        warnings.simplefilter("ignore", InsecureRequestWarning)
        self._variables = settings.read().variables
        self._insecure = [*trusted_hosts, *self._variables.get("UV_INSECURE_HOST", "").split()]
        self._session = requests.Session()
        retries = self._number("UV_HTTP_RETRIES", 3)
        retry = Retry(retries, backoff_factor=0.5, status_forcelist=[429, 500, 502, 503, 504])
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))
        self._keyring_login = functools.cache(self._ask_keyring)
        self._uv_login = functools.cache(uv.stored_login)

    def get(self, url: str, index: str | None = None, accept: str = "*/*") -> requests.Response:
        """Request an address. If it refuses, try once more with a login stored for its index."""
        if settings.is_true(self._variables.get("UV_OFFLINE")):
            raise requests.ConnectionError("uv is set to be offline")
        url = credentials.strip(url)
        login = credentials.for_request(url)
        response = self._send(url, {"Accept": accept}, login)
        if response.status_code not in REFUSED or (login and login[1]):
            return response
        host, user = urlsplit(url).netloc, login[0] if login else None
        service = index if index and urlsplit(index).netloc == host else url
        if header := self._uv_login(service):
            return self._send(url, {"Accept": accept, "Authorization": header}, None)
        if stored := self._keyring_login(service, user) or self._keyring_login(host, user):
            return self._send(url, {"Accept": accept}, stored)
        return response

    def _send(
        self, url: str, headers: dict[str, str], login: tuple[str, str] | None
    ) -> requests.Response:
        return self._session.get(
            url,
            headers=headers,
            auth=login,
            verify=self._certificates(url),
            cert=self._variables.get("SSL_CLIENT_CERT"),
            proxies=self._proxies(url),
            timeout=self._number("UV_HTTP_TIMEOUT", TIMEOUT),
            stream=True,
        )

    def _certificates(self, url: str) -> bool | str:
        """Return the file or folder of certificates to trust, or False for an insecure host."""
        parts = urlsplit(url)
        for host in self._insecure:
            if host.split("://")[-1].rstrip("/") in ("*", parts.hostname, parts.netloc):
                return False
        if chosen := self._variables.get("SSL_CERT_FILE") or self._variables.get("SSL_CERT_DIR"):
            return chosen.split(":")[0]
        if any(
            settings.is_true(self._variables.get(n)) for n in ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS")
        ):
            system = ssl.get_default_verify_paths()
            return system.cafile or system.capath or True
        return True

    def _proxies(self, url: str) -> dict[str, str]:
        """Return the proxies, which may come from uv's or pip's files and not from variables."""
        if requests.utils.should_bypass_proxies(url, self._variables.get("NO_PROXY")):
            return {}
        names = {scheme: f"{scheme.upper()}_PROXY" for scheme in ("http", "https", "all")}
        return {s: self._variables[name] for s, name in names.items() if self._variables.get(name)}

    def _ask_keyring(self, service: str, user: str | None) -> tuple[str, str] | None:
        """Ask the `keyring` program, if uv is set to use it."""
        if self._variables.get("UV_KEYRING_PROVIDER") != "subprocess" or not shutil.which(
            "keyring"
        ):
            return None
        command = ["keyring", "get", service, *([user] if user else ["--mode", "creds"])]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        lines = [user, *answer.stdout.splitlines()] if user else answer.stdout.splitlines()
        return (lines[0], lines[1]) if answer.returncode == 0 and len(lines) > 1 else None

    def _number(self, variable: str, default: int) -> int:
        value = self._variables.get(variable, "")
        return int(value) if value.isdigit() else default
