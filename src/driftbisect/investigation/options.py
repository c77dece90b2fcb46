"""The options that say how far a search goes."""

from dataclasses import dataclass

from driftbisect.model.flags import flag


@dataclass(frozen=True)
class SearchOptions:
    commits: bool = flag("--commits", False)
    repo: str | None = flag("--repo")
