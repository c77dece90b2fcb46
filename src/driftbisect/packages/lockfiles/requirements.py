"""Requirements files, and the output of pip freeze, pip-compile and uv export."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from driftbisect.packages.lockfiles.declared import DeclaredRequirements

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_EGG = re.compile(r"[#&]egg=([\w.-]+(?:\[[^]]*\])?)")
_WHEEL = re.compile(r"/([\w.]+)-[^/]*\.whl")
_PATH = re.compile(r"[./~]|file:|[A-Za-z]:[\\/]|[^@\s]*\.(whl|tar\.gz|zip)$")


def read(
    file: Path,
    text_of: Callable[[Path], str],
    listing: DeclaredRequirements,
    including: tuple[Path, ...] = (),
    constraints: bool = False,
) -> None:
    if file.resolve() in including:
        raise ValueError(f"{file.name} includes itself.")
    for number, line in _lines(text_of(file)):
        match = _OPTION.fullmatch(line)
        option, value = match.groups() if match else ("", line)
        if option in ("-r", "--requirement", "-c", "--constraint"):
            other, limits = file.parent / value.strip("\"'"), option in ("-c", "--constraint")
            read(other, text_of, listing, (*including, file.resolve()), constraints or limits)
        elif option in ("-i", "--index-url", "--extra-index-url"):
            listing.add_index(value.strip("\"'"), default=option != "--extra-index-url")
        elif option in ("-f", "--find-links"):
            listing.links.append(listing.address(value.strip("\"'")))
        elif option in ("", "-e", "--editable"):
            where = f"line {number}" + (f" of {file.name}" if including else "")
            _take(re.split(r"\s--\w", value)[0].strip(), bool(option), constraints, listing, where)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """With continuations joined, and comments gone."""
    start, joined = 1, ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        joined += _COMMENT.sub("", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined.strip():
            yield start, joined.strip()
        start, joined = number + 1, ""


def _take(
    line: str, editable: bool, constraint: bool, listing: DeclaredRequirements, where: str
) -> None:
    if _PATH.match(line) or (editable and "://" not in line and "+" not in line):
        listing.add_local(line.strip("\"'"))
        return
    try:
        requirement = Requirement(_named(line))
    except InvalidRequirement:
        form = "NAME @ URL" if "://" in line else "deepspeed==0.14.1, as `pip freeze` prints it"
        raise ValueError(f"{where}, '{line[:80]}', is not a requirement such as {form}.") from None
    if not listing.applies(requirement.marker):
        return
    if constraint:
        listing.constraints.append(requirement)
    elif requirement.url and requirement.url.startswith("file:"):
        listing.add_local(requirement.url)
    else:
        listing.add(requirement)


def _named(line: str) -> str:
    """A bare address has the package's name in its fragment, or in the name of its wheel."""
    if not re.match(r"[\w+]+://", line) or not (name := _EGG.search(line) or _WHEEL.search(line)):
        return line
    return f"{name[1]} @ {_EGG.sub('', line).replace('&subdirectory', '#subdirectory')}"
