"""Works out how a workflow names driftbisect's action: OWNER/REPOSITORY@COMMIT on GitHub."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.direct_url import DirectUrl

from driftbisect.onboarding import checkout
from driftbisect.packages import forges
from driftbisect.util.errors import UsageError

PLACEHOLDER = "OWNER/driftbisect@COMMIT"
_ADDRESS = re.compile(r"\w[\w.-]*(/[\w.-]+)+@[\w./+-]+", re.ASCII)
_GITHUB = "https://github.com/"


def parse(text: str) -> str:
    """Validate an address that the user typed."""
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"'{text}' is not of the form OWNER/REPOSITORY@COMMIT.")
    return text


def of_this_installation() -> str | None:
    """Return the address of the commit that is installed, if it came from GitHub."""
    recorded = metadata.distribution("driftbisect").read_text("direct_url.json")
    return of_source(DirectUrl.from_dict(json.loads(recorded))) if recorded else None


def of_source(source: DirectUrl) -> str | None:
    """Return the address for an installation from a git URL, or from a clone on this machine."""
    if source.vcs_info:
        return _on_github(source.url, source.vcs_info.commit_id)
    folder = Path(unquote(urlsplit(source.url).path))
    # A folder with no .git of its own may lie inside some other project's repository.
    if not source.dir_info or not (folder / ".git").exists():
        return None
    try:
        return _on_github(*checkout.origin(folder))
    except UsageError:  # the clone has no remote called origin
        return None


def _on_github(remote: str, commit: str) -> str | None:
    page = forges.page(remote) or ""
    address = f"{page.removeprefix(_GITHUB)}@{commit}"
    return address if page.startswith(_GITHUB) and _ADDRESS.fullmatch(address) else None
