"""The only module that talks to GitHub."""

import os
import time
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import requests

from driftbisect.util import http
from driftbisect.util.errors import UsageError

Json = dict[str, Any]


@dataclass(frozen=True)
class GitHub:
    url: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "GitHub | None":
        """Takes the token out of the environment."""
        token = os.environ.pop("GITHUB_TOKEN", "").strip()
        repository = os.environ.get("GITHUB_REPOSITORY")
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(f"{api}/repos/{repository}", token) if token and repository else None

    @classmethod
    def required(cls) -> "GitHub":
        if github := cls.from_environment():
            return github
        raise UsageError("This step needs GITHUB_TOKEN and GITHUB_REPOSITORY.")

    def find_issue(self, label: str, marker: str) -> Json | None:
        """Open or closed. Outsiders can write a marker, but cannot set a label."""
        for page in count(1):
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
        """A failed request may have opened it all the same, so look again before each try."""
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
        raw = "application/vnd.github.raw+json"
        response = self._send(
            "GET", f"contents/{name}", raw, missing_ok=True, params={"ref": branch}
        )
        return response.content if response.ok else None

    def write_file(self, branch: str, name: str, text: str, message: str) -> None:
        """As the only file of the branch, which is created with no history if need be."""
        head = self._send("GET", f"git/ref/heads/{branch}", missing_ok=True)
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
        self, method: str, path: str, accept: str = "application/vnd.github+json", **options: Any
    ) -> requests.Response:
        headers = {
            "Accept": accept,
            "Authorization": f"Bearer {self.token}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        who = f"GitHub ({method} {path})"
        return http.send(who, method, f"{self.url}/{path}", headers=headers, **options)
