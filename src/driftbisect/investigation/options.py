"""The options that say how far a search goes, and how an upgrade is judged."""

from dataclasses import dataclass

from driftbisect.model import parsing
from driftbisect.model.flags import option


@dataclass(frozen=True)
class SearchOptions:
    commits: bool = option(
        "--commits",
        "In each release found, also find the commit.",
        default=False,
        see="bisect.md#upstreams-commits",
    )
    repo: str | None = option(
        "--repo URL_OR_PATH",
        "The git repository for --commits.",
        example="../DeepSpeed",
        otherwise="the one in the package's metadata",
        see="bisect.md#upstreams-commits",
    )


@dataclass(frozen=True)
class UpgradeOptions:
    """The options of `compare`, and of the cells that compare."""

    no_blame: bool = option(
        "--no-blame", "Report the differences, without searching for their cause.", default=False
    )
    untested: tuple[str, ...] = option(
        "--untested NAME",
        "Let an upgrade be safe though no case or job ran this package. The report still names it.",
        example="flash-attn",
        default=(),
        read=parsing.package,
        key="untested",
        adds_to_cell=True,
        see="compare.md",
    )
