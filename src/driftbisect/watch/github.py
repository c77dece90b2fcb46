"""A client for the parts of GitHub's API that the watch needs: issues, and one file on a branch."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import requests

from driftbisect.util import http
from driftbisect.util.errors import UsageError

Json = dict[str, Any]


def _is_json(response: requests.Response) -> bool:
    return response.status_code in (200, 201) and response.text.lstrip().startswith(("{", "["))


def _is_found_or_missing(response: requests.Response) -> bool:
    return response.status_code in (200, 404)


@dataclass(frozen=True)
class GitHub:
    # The API's address for one repository.
    url: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "GitHub | None":
        """Return a client if the variables name a repository and a token.

        The token is removed from the environment, so that no release under test inherits it.
        """
        token = os.environ.pop("GITHUB_TOKEN", "").strip()
        repository = os.environ.get("GITHUB_REPOSITORY")
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(f"{api}/repos/{repository}", token) if token and repository else None

    @classmethod
    def required(cls) -> "GitHub":
        """Return a client as `from_environment` does, or raise an error."""
        if github := cls.from_environment():
            return github
        raise UsageError("This step needs GITHUB_TOKEN and GITHUB_REPOSITORY.")

    def find_issue(self, label: str, marker: str) -> Json | None:
        """Return the oldest issue, open or closed, with this label and a body that starts so.

        Anyone can copy the marker into an issue, but only the repository's members can set a label.
        """
        for page in itertools.count(1):
            query = {
                "labels": label,
                "state": "all",
                "direction": "asc",
                "per_page": 100,
                "page": page,
            }
            response = self._send("GET", "issues", params=query)
            for issue in response.json():
                if "pull_request" not in issue and (issue["body"] or "").startswith(marker):
                    return dict(issue)
            if "next" not in response.links:
                break
        return None

    def find_or_open_issue(self, label: str, marker: str, content: Json) -> Json:
        """Return the issue that `find_issue` finds, or open one with this title and body.

        A failed request may have opened the issue all the same, so each try starts with a search.
        """
        attempt = 0
        while not (issue := self.find_issue(label, marker)):
            try:
                new = {**content, "labels": [label]}
                return dict(self._send("POST", "issues", repeatable=False, json=new).json())
            except http.Uncertain:
                attempt += 1
                if attempt == http.TRIES:
                    raise
                time.sleep(http.backoff(attempt))
        return issue

    def edit_issue(self, number: int, changes: Json) -> None:
        self._send("PATCH", f"issues/{number}", json=changes)

    def read_file(self, branch: str, name: str) -> bytes | None:
        """Return the file's content, or None if the branch or the file does not exist."""
        response = self._send(
            "GET",
            f"contents/{name}",
            _is_found_or_missing,
            accept="application/vnd.github.raw+json",
            params={"ref": branch},
        )
        return response.content if response.ok else None

    def write_file(self, branch: str, name: str, text: str, message: str) -> None:
        """Commit the text as the branch's only file. A new branch shares no history with others."""
        head = self._send("GET", f"git/ref/heads/{branch}", _is_found_or_missing)
        parents = [head.json()["object"]["sha"]] if head.ok else []
        entry = {"path": name, "mode": "100644", "type": "blob", "content": text}
        tree = self._send("POST", "git/trees", json={"tree": [entry]}).json()["sha"]
        commit = {"message": message, "tree": tree, "parents": parents}
        sha = self._send("POST", "git/commits", json=commit).json()["sha"]
        if parents:
            self._send("PATCH", f"git/refs/heads/{branch}", json={"sha": sha})
        else:
            self._send("POST", "git/refs", json={"ref": f"refs/heads/{branch}", "sha": sha})

    def _send(
        self,
        method: str,
        path: str,
        is_success: Callable[[requests.Response], bool] = _is_json,
        accept: str = "application/vnd.github+json",
        **options: Any,
    ) -> requests.Response:
        headers = {
            "Accept": accept,
            "Authorization": f"Bearer {self.token}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        service, url = f"GitHub ({method} {path})", f"{self.url}/{path}"
        return http.send(service, method, url, is_success, headers=headers, **options)
