"""Where packages come from: indexes, lists of files, and the packages that are tied to an index."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from driftbisect.packages import checkouts, credentials
from driftbisect.util.paths import digest

PYPI = PYPI_SIMPLE_ENDPOINT.rstrip("/")
# uv's index strategies: the first index with the package, the first with a version that fits, and
# the best version of all indexes, which is what pip does.
FIRST_INDEX, FIRST_MATCH, BEST_MATCH = "first-index", "unsafe-first-match", "unsafe-best-match"


@dataclass(frozen=True)
class IndexEntry:
    url: str
    name: str | None = None
    # It is used only for the packages that are tied to it.
    explicit: bool = False
    # It is used only for what the other indexes lack.
    fallback: bool = False
    # It is one page or folder of files, as with --find-links.
    flat: bool = False
    # The HTTP status codes with which it says that it lacks a package, besides 404.
    ignored_codes: tuple[int, ...] = ()
    authenticate: str = "auto"


@dataclass(frozen=True)
class Locations:
    """What one file or setting says about where packages come from, or the sum of several."""

    # In the order in which they are tried. The default index comes after them.
    indexes: tuple[IndexEntry, ...] = ()
    default: IndexEntry | None = None
    # The pages and folders of --find-links.
    links: tuple[str, ...] = ()
    no_index: bool = False
    strategy: str | None = None
    # Packages that must come from one index, each with the address of that index.
    ties: tuple[tuple[str, str], ...] = ()
    # The hosts whose certificates are not checked, from --trusted-host in a requirements file.
    trusted_hosts: tuple[str, ...] = ()

    def over(self, other: "Locations") -> "Locations":
        """Combine the two. Where they disagree, this one wins."""
        names = {entry.name for entry in self.entries if entry.name}
        others = [entry for entry in other.indexes if entry.name not in names]
        return Locations(
            _distinct([*self.indexes, *others]),
            self.default or other.default,
            tuple(dict.fromkeys([*self.links, *other.links])),
            self.no_index or other.no_index,
            self.strategy or other.strategy,
            tuple(sorted((dict(other.ties) | dict(self.ties)).items())),
            tuple(dict.fromkeys([*self.trusted_hosts, *other.trusted_hosts])),
        )

    @property
    def identity(self) -> str:
        """A digest of all that decides which file a name and a version stand for."""
        addresses = [*(entry.url for entry in self.searched), *self.links]
        if self.fallbacks or self.ties or self.merges_indexes:
            return digest(addresses, [e.url for e in self.fallbacks], self.ties, self.strategy)
        return digest(" ".join(addresses))

    @property
    def entries(self) -> list[IndexEntry]:
        return [*self.indexes, self.default] if self.default else list(self.indexes)

    @property
    def searched(self) -> list[IndexEntry]:
        """The indexes in which a package with no tie is looked for, in order."""
        if self.no_index:
            return []
        return [entry for entry in self.entries if not (entry.explicit or entry.fallback)]

    @property
    def fallbacks(self) -> list[IndexEntry]:
        return [entry for entry in self.indexes if entry.fallback and not self.no_index]

    @property
    def merges_indexes(self) -> bool:
        """Whether a version that one index lacks is looked for on the next."""
        return self.strategy in (FIRST_MATCH, BEST_MATCH)

    def places_of(self, package: str) -> list[str]:
        """List the addresses at which the package is looked for, in order."""
        if tied := self.tied_index(package):
            return [tied.url]
        return [*self.links, *(entry.url for entry in [*self.searched, *self.fallbacks])]

    def tied_index(self, package: str) -> IndexEntry | None:
        url = dict(self.ties).get(package)
        return next((entry for entry in self.entries if entry.url == url), None)


def in_effect(file: Locations, settings: Locations) -> Locations:
    """Combine what a file says with the user's settings.

    PyPI's address in a file stands for the default index of the settings, which may be a mirror.
    """
    usual = settings.default or IndexEntry(PYPI)

    def mirrored(entry: IndexEntry) -> IndexEntry:
        if entry.url != PYPI:
            return entry
        return replace(usual, explicit=entry.explicit, fallback=entry.fallback)

    file = replace(
        file,
        indexes=tuple(map(mirrored, file.indexes)),
        default=mirrored(file.default) if file.default else usual,
        strategy=settings.strategy or file.strategy,
        ties=tuple((name, usual.url if url == PYPI else url) for name, url in file.ties),
    )
    both = file.over(settings)
    # A lock file often names the default index. That needs no entry of its own.
    default = both.default or usual
    indexes = [e for e in both.indexes if e.url != default.url or not (e.explicit or e.fallback)]
    known = {entry.url for entry in [*indexes, default]}
    indexes += [IndexEntry(url, explicit=True) for _, url in both.ties if url not in known]
    both = replace(both, indexes=_distinct(indexes))
    if both.searched == [default]:
        both = replace(both, ties=tuple(tie for tie in both.ties if tie[1] != default.url))
    return both


def union(several: Sequence[tuple[Locations, Iterable[str]]]) -> Locations:
    """Return locations in which the releases of several files can all be found.

    Each file gives its locations in effect, and the names of its packages. A package stays tied
    only if all the files that list it tie it to one index.
    """
    if len({locations for locations, _ in several}) == 1:
        return several[0][0]
    tied_to: dict[str, set[str | None]] = {}
    for locations, packages in several:
        ties = dict(locations.ties)
        for package in {*packages, *ties}:
            tied_to.setdefault(package, set()).add(ties.get(package))
    disputed = {url for urls in tied_to.values() if len(urls) > 1 for url in urls}
    agreed = [(name, url) for name, urls in tied_to.items() if len(urls) == 1 for url in urls]

    default = several[0][0].default
    entries = [
        replace(entry, explicit=False, fallback=False) if entry.url in disputed else entry
        for locations, _ in several
        for entry in locations.entries
        if entry != default
    ]
    best = any(locations.strategy == BEST_MATCH for locations, _ in several)
    return Locations(
        _distinct(entries),
        default,
        tuple(dict.fromkeys(link for locations, _ in several for link in locations.links)),
        all(locations.no_index for locations, _ in several),
        BEST_MATCH if best else FIRST_MATCH,
        tuple(sorted((name, url) for name, url in agreed if url)),
        tuple(host for locations, _ in several for host in locations.trusted_hosts),
    )


def as_variables(locations: Locations, settings: Locations) -> dict[str, str]:
    """Spell as uv's variables what the locations have beyond the settings.

    No variable ties a package to an index, so such an index is searched for every pinned version.
    """
    tied = {url for _, url in locations.ties}
    own = [
        entry
        for entry in locations.indexes
        if entry not in settings.searched and (entry in locations.searched or entry.url in tied)
    ]
    indexes = [entry.url for entry in own if not entry.flat]
    links = [*locations.links, *(entry.url for entry in own if entry.flat)]
    variables = {}
    if locations.default and locations.default != settings.default:
        variables["UV_DEFAULT_INDEX"] = locations.default.url
    if indexes:
        variables["UV_INDEX"] = " ".join([*indexes, *(e.url for e in settings.searched[:-1])])
        variables["UV_INDEX_STRATEGY"] = locations.strategy or FIRST_MATCH
    if set(links) - set(settings.links):
        variables["UV_FIND_LINKS"] = ",".join(links)
    return variables


def from_uv_table(table: Mapping[str, Any], folder: Path) -> Locations:
    """Read the locations in a uv.toml or a [tool.uv] table. Paths start from `folder`."""
    indexes, default = [], None
    for index in table.get("index", []):
        entry = IndexEntry(
            address(index["url"], folder),
            index.get("name"),
            explicit=index.get("explicit", False),
            flat=index.get("format") == "flat",
            ignored_codes=tuple(index.get("ignore-error-codes", [])),
            authenticate=index.get("authenticate", "auto"),
        )
        _remember_login(entry)
        if index.get("default") and not default:
            default = entry
        else:
            indexes.append(entry)
    indexes += [IndexEntry(address(url, folder)) for url in table.get("extra-index-url", [])]
    if not default and table.get("index-url"):
        default = IndexEntry(address(table["index-url"], folder))
    own = Locations(
        tuple(indexes),
        default,
        tuple(address(link, folder) for link in table.get("find-links", [])),
        table.get("no-index", False),
        table.get("index-strategy"),
    )
    return from_uv_table(table["pip"], folder).over(own) if "pip" in table else own


def address(text: str, folder: Path) -> str:
    """Return a URL or a path as a URL with no login. A path starts from `folder`."""
    text = credentials.strip(os.path.expandvars(text))
    if "://" in text and not text.startswith("file:"):
        return text.rstrip("/")
    path = local_path(text) or Path(text).expanduser()
    return checkouts.content(folder.absolute() / path).as_uri()


def local_path(url: str) -> Path | None:
    """Return the path that a file: URL names, or None for any other text."""
    match = re.fullmatch(r"file:(?://(?:localhost)?)?([^#]*)(#.*)?", url)
    return Path(unquote(match[1])) if match else None


def _remember_login(entry: IndexEntry) -> None:
    """Take the login of a named index from UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD."""
    if entry.name:
        prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", entry.name.upper())
        user, password = (
            os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")
        )
        if user or password:
            credentials.remember(entry.url, user, password)


def _distinct(entries: Iterable[IndexEntry]) -> tuple[IndexEntry, ...]:
    """Keep one entry for each address. It is searched if any entry for that address is."""
    kept: dict[str, IndexEntry] = {}
    for entry in entries:
        first = kept.setdefault(entry.url, entry)
        if not (entry.explicit or entry.fallback):
            kept[entry.url] = replace(first, explicit=False, fallback=False)
    return tuple(kept.values())
