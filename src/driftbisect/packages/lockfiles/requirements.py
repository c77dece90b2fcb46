"""Reads requirements files, and the output of pip freeze, pip-compile and uv export.

uv cannot be asked to only parse such a file. pip's parser is private to pip, and refuses lines that
uv or an earlier pip takes. So the rules here are those of pip's documentation: a line is a
requirement, a path or an address, followed by options. A test holds the options to pip's own list.
"""

import argparse
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urljoin

from packaging.requirements import InvalidRequirement, Requirement

from driftbisect.packages import credentials
from driftbisect.packages.locations import BEST_MATCH, IndexEntry, Locations, address, local_path
from driftbisect.packages.lockfiles.declared import DeclaredRequirements, plain, read_text

# Returns the text at an http or https address.
Fetch = Callable[[str], str]

_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=--?[A-Za-z])")
_EDITABLE = re.compile(r"(?:-e|--editable)[=\s]*(.+)")
_ADDRESS = re.compile(r"[\w+]+://|file:")
_EGG = re.compile(r"[#&]egg=([\w.-]+(?:\[[^]]*\])?)")
_WHEEL = re.compile(r"/([\w.]+)-[^/]*\.whl")
_PATH = re.compile(r"[./~]|[A-Za-z]:[\\/]|[^@<>=]*(/|\.(whl|tar\.gz|zip)(\[.*\])?$)")


class _Options(argparse.ArgumentParser):
    """The options that a line may have."""

    def __init__(self) -> None:
        super().__init__(add_help=False)
        for names in (
            ["-r", "--requirement"],
            ["-c", "--constraint"],
            ["-f", "--find-links"],
            ["--extra-index-url"],
            ["--hash"],
            ["--use-feature"],
            ["--trusted-host"],
            ["--no-binary"],
            ["--only-binary"],
            ["--all-releases"],
            ["--only-final"],
            ["-C", "--config-settings"],
            ["--global-option"],
            ["--install-option"],
        ):
            self.add_argument(*names, action="append", default=[])
        self.add_argument("-i", "--index-url", "--pypi-url")
        for name in (
            "--no-index",
            "--pre",
            "--prefer-binary",
            "--require-hashes",
            "--no-require-hashes",
        ):
            self.add_argument(name, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


_OPTIONS = _Options()
# These change what pip installs, and driftbisect does not apply them.
_UNUSED = [
    "pre",
    "all_releases",
    "only_final",
    "prefer_binary",
    "no_binary",
    "only_binary",
    "config_settings",
    "global_option",
]


def read(file: Path, declared: DeclaredRequirements, fetch: Fetch | None) -> None:
    _File(str(file), declared, fetch).read()


@dataclass(frozen=True)
class _File:
    # A path or an address.
    place: str
    declared: DeclaredRequirements
    # Without it, an included address is only listed.
    fetch: Fetch | None
    # Whether its lines are constraints, and the files that include it.
    constraints: bool = False
    included_by: tuple[str, ...] = ()

    def read(self) -> None:
        if "://" not in self.place:
            text = read_text(Path(self.place))
            self.declared.read_from.append(Path(self.place).resolve())
        elif self.fetch:
            text = self.fetch(self.place)
        else:
            self.declared.unread.append(self.place)
            return
        for number, line in _lines(text):
            try:
                self._read_line(line)
            except ValueError as error:
                shown = credentials.strip(line)[:80]
                name = f" of {self.place.rpartition('/')[2]}" if self.included_by else ""
                raise ValueError(f"line {number}{name}, '{shown}', {error}") from None

    def _read_line(self, line: str) -> None:
        editable = _EDITABLE.fullmatch(line)
        line = editable[1] if editable else line
        wanted = _FIRST_OPTION.split(line)[0]
        try:
            options = _OPTIONS.parse_args(shlex.split(line[len(wanted) :]))
        except ValueError as error:
            raise ValueError(f"has an option that pip does not take: {error}.") from None
        if wanted.strip():
            self._add(credentials.strip(wanted.strip()), bool(editable), options.hash)
        self._add_locations(options)
        for option in _UNUSED:
            if getattr(options, option):
                self.declared.notes.append(f"its --{option.replace('_', '-')} is not applied.")
        for other in options.requirement:
            self._include(other, self.constraints)
        for other in options.constraint:
            self._include(other, constraints=True)

    def _include(self, name: str, constraints: bool) -> None:
        name = str(local_path(name) or credentials.strip(name))
        if "://" in name or "://" in self.place:
            place = urljoin(self.place, name)
        else:
            place = str((Path(self.place).parent / Path(name).expanduser()).resolve())
        chain = (*self.included_by, self.place)
        if place in chain:
            raise ValueError("includes itself.")
        replace(self, place=place, constraints=constraints, included_by=chain).read()

    def _add_locations(self, options: argparse.Namespace) -> None:
        def url(text: str) -> str:
            return address(text if "://" in text else str(self.declared.locate(text)), Path.cwd())

        extra = tuple(IndexEntry(url(text)) for text in options.extra_index_url)
        own = Locations(
            extra,
            links=tuple(map(url, options.find_links)),
            no_index=options.no_index,
            strategy=BEST_MATCH if extra else None,  # pip takes the best version of all indexes
            trusted_hosts=tuple(options.trusted_host),
        )
        self.declared.add_locations(own)
        if options.index_url:
            default = IndexEntry(url(options.index_url))
            self.declared.locations = replace(self.declared.locations, default=default)

    def _add(self, text: str, editable: bool, hashes: list[str]) -> None:
        is_address = bool(_ADDRESS.match(text))
        target, *marker = re.split(r";\s|\s;" if "://" in text else ";", text, maxsplit=1)
        target = target.strip().strip("\"'")
        is_path = not is_address and (_PATH.match(target) or (editable and "@" not in target))
        if not (is_address or is_path):
            self._add_requirement(text, hashes)
        elif self.constraints or not self.declared.applies("".join(marker).strip()):
            return
        elif is_path or target.startswith("file:"):
            egg = _EGG.search(target)
            self.declared.add_local(_EGG.sub("", target), egg[1] if egg else None)
        elif name := _EGG.search(target) or _WHEEL.search(target):
            url = _EGG.sub("", target).replace("&subdirectory", "#subdirectory")
            self._add_requirement(f"{name[1]} @ {url}", hashes)
        else:
            self.declared.unnamed.append(target)

    def _add_requirement(self, text: str, hashes: list[str]) -> None:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            form = "NAME @ URL" if "://" in text else "deepspeed==0.14.1, as `pip freeze` prints it"
            raise ValueError(f"is not a requirement such as {form}.") from None
        if not self.declared.applies(requirement.marker):
            return
        if self.constraints:
            self.declared.constraints.append(plain(requirement))
        elif requirement.url and ":" not in requirement.url:  # uv allows NAME @ PATH
            self.declared.add_local(requirement.url, requirement.name, requirement.extras)
        else:
            self.declared.add(requirement, hashes)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line and its number, with continuations joined and ${VARIABLES} filled in."""
    start, joined = 1, ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        joined += _COMMENT.sub("", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined.strip():
            yield start, _VARIABLE.sub(lambda m: os.getenv(m[1]) or m[0], joined.strip())
        start, joined = number + 1, ""
