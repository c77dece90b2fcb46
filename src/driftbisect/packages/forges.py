"""Finds repositories, web pages and pull requests on GitHub, GitLab and similar hosts."""

import re
from importlib.metadata import Distribution

_KNOWN = re.compile(r"https?://(?:www\.)?((?:github|gitlab)\.com|codeberg\.org)/([\w.-]+/[\w.-]+)")
_REMOTE = re.compile(
    r"(?:(?:https?|ssh|git)://(?:[^/]*@)?|\w+@)([^/:]+)(?::\d+)?[/:](.+?)(?:\.git)?/?"
)
_SOURCE_LABELS = ("source", "sourcecode", "repository", "code", "github")
_PULL_REQUEST = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)$")


def repository_of(package: Distribution) -> str | None:
    """Return the package's source repository, from the links in its metadata."""
    links = [entry.partition(",") for entry in package.metadata.get_all("Project-URL") or []]
    labelled = [
        url.strip() for label, _, url in links if re.sub(r"\W", "", label.lower()) in _SOURCE_LABELS
    ]
    others = [*(package.metadata.get_all("Home-page") or []), *(url.strip() for *_, url in links)]
    for url in labelled + others:
        if (match := _KNOWN.match(url)) and not match[2].startswith("sponsors/"):
            return f"https://{match[1]}/{match[2]}"
    return next((url for url in labelled if url.startswith("https://")), None)


def page(remote: str) -> str | None:
    """Return the web page of a git remote, without its login, or None for a local folder."""
    match = _REMOTE.fullmatch(remote)
    return f"https://{match[1]}/{match[2]}" if match else None


def pull_request(title: str) -> str | None:
    """Return the number of the pull request that GitHub names in a commit's title."""
    match = _PULL_REQUEST.search(title.strip())
    return (match[1] or match[2]) if match else None
