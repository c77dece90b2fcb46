"""Reads the values that people type, in flags and in the matrix file.

Each function takes the typed text and returns the value, or raises a ValueError that says what a
right value looks like.
"""

import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from math import inf
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field

from driftbisect.model import case_id, stack_files
from driftbisect.util.errors import UsageError

OLDEST_PYTHON = 9  # the checks need 3.9
MOST_RANKS, MOST_JOBS = 16, 64
FEWEST_STEPS, MOST_STEPS = 8, 100_000
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
LONGEST_TIMEOUT = 30 * _SECONDS_IN["d"]
# The year comes first, since nothing tells which of 01/02/2024's numbers is the month.
_DAY = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    def read(typed: str) -> int:
        if re.fullmatch(r"\+?\d{1,18}", typed.strip()) and least <= int(typed) <= (most or inf):
            return int(typed)
        limits = f"from {least} to {most}" if most else f"of {least} or more"
        raise ValueError(f"'{typed}' is not a whole number {limits}.")

    return read


def one_of(*choices: str) -> Callable[[str], str]:
    def read(typed: str) -> str:
        if typed.lower() not in choices:
            raise ValueError(f"'{typed}' is not one of {', '.join(map(repr, choices))}.")
        return typed.lower()

    return read


def requirement(typed: str) -> str:
    try:
        parsed = Requirement(typed)
    except InvalidRequirement:
        raise ValueError(f"'{typed}' is not a requirement, such as deepspeed==0.14.1.") from None
    for clause in parsed.specifier:
        if clause.operator == "===":  # the only operator that takes any text
            _release_number(clause.version)
    if parsed.url and not is_lasting(parsed.url):
        raise ValueError(
            f"'{typed}' must name a release, or a commit as NAME @ git+URL@REF, "
            "or a file as NAME @ URL#sha256=HASH, so that what is tested cannot change."
        )
    return str(parsed)


def is_lasting(url: str) -> bool:
    """Return whether the URL is that of a repository, a file with its hash or a published wheel.

    Any other file could change under the same address, and stored results would then be wrong.
    """
    return bool(re.search(r"^git\+|[#&]sha256=|^https?://[^?#]*\.whl($|[?#])", url))


def _release_number(typed: str) -> str:
    try:
        return str(Version(typed))
    except InvalidVersion:
        raise ValueError(f"'{typed}' is not a version number.") from None


def package(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", typed, re.ASCII):
        raise ValueError(f"'{typed}' is not a package name, such as deepspeed.")
    return canonicalize_name(typed)


def pin(typed: str) -> str:
    """Read a requirement that stands alone on the command line, where two slips are common."""
    if re.fullmatch(r"v?\d+(\.\d+)+", typed):
        raise ValueError(f"'{typed}' names no package. Write a pin as NAME=={typed}.")
    if re.search(r"\.(txt|lock|toml)$", typed) and Path(typed).is_file():
        raise ValueError(f"'{typed}' is a file. For the stack in it, use --from {typed}.")
    return requirement(typed)


def version(typed: str) -> str:
    try:
        return "latest" if typed.strip().lower() == "latest" else str(Version(typed))
    except InvalidVersion:
        raise ValueError(f"'{typed}' is neither a version number nor 'latest'.") from None


def cell_name(typed: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,79}", typed, re.ASCII):
        raise ValueError("a cell's name is up to 80 letters, digits, dots and dashes.")
    return typed


def expression(typed: str) -> str:
    """Check that -k could take this expression."""
    try:
        case_id.select(typed, ["any case"])
    except UsageError as error:
        raise ValueError(str(error)) from None
    return typed


def python(typed: str) -> str:
    match = re.fullmatch(r"3\.([1-9]\d?)", typed)
    if not match or int(match[1]) < OLDEST_PYTHON:
        raise ValueError(f"'{typed}' is not a Python of the form X.Y, from 3.{OLDEST_PYTHON} on.")
    return typed


def moment(typed: str) -> datetime:
    """Read a date or a time, in UTC by default. A bare date means the end of that day."""
    day = _DAY.fullmatch(typed.strip())
    try:
        if day:
            year, month, day_of_month = (int(part) for part in day.groups() if part)
            return datetime(year, month, day_of_month, tzinfo=timezone.utc) + timedelta(days=1)
        parsed = datetime.fromisoformat(typed.strip().replace("Z", "+00:00"))
        return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        raise ValueError(f"'{typed}' is not a date, such as 2024-04-17.") from None


def path(typed: str) -> Path:
    """Read a path. An empty one would mean the current folder, and is likely an unset variable."""
    if not typed.strip():
        raise ValueError("The path is empty. For the current folder, write a dot.")
    expanded = os.path.expanduser(typed)  # noqa: PTH111  (pathlib's fails for an unknown user)
    return Path(expanded).absolute() if expanded.startswith("~") else Path(expanded)


def files_of_a_stack(typed: str) -> Path:
    """Read a path, or several with a plus between them."""
    return stack_files.join(map(path, typed.split(stack_files.PLUS)))


def folder(typed: str) -> Path:
    """Read the path of a folder, which need not exist yet."""
    if os.path.isfile(path(typed)):  # noqa: PTH113  (pathlib's fails for a name that is too long)
        raise ValueError(f"'{typed}' is a file, and not a folder.")
    return path(typed)


def file(typed: str) -> Path:
    """Read the path of a file, which need not exist yet."""
    if os.path.isdir(path(typed)):  # noqa: PTH112
        raise ValueError(f"'{typed}' is a folder, and not a file.")
    return path(typed)


def file_or_date(typed: str) -> Path | datetime:
    """Read a date, unless the text does not look like one or a file has that name."""
    looks_like_a_date = re.match(r"\d+[-/.]\d+[-/.]\d+(T|\s|$)", typed)
    try:
        return moment(typed) if looks_like_a_date and not Path(typed).exists() else path(typed)
    except ValueError as error:
        raise UsageError(str(error)) from None


def share(typed: str) -> float:
    """Read a fraction or a percentage, such as 0.05 or 5%."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(%?)", typed.strip())
    value = float(match[1]) if match else 0.0
    if match and match[2]:
        value /= 100
    if not 0 < value < 1:
        raise ValueError(f"'{typed}' is not a share between 0 and 1, such as 0.05 or 5%.")
    return value


def seconds(typed: str) -> float:
    """Read a time in seconds, or with a unit as timeout(1) takes it: 90s, 5m, 2h or 1d."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?) ?([smhd]?)", typed.strip())
    value = float(match[1]) * _SECONDS_IN[match[2] or "s"] if match else 0.0
    if not 0 < value <= LONGEST_TIMEOUT:
        raise ValueError(f"'{typed}' is not a number of seconds above 0 and within 30 days.")
    return value


def seconds_or_zero(typed: str) -> float:
    return 0.0 if re.fullmatch(r"0*\.?0+ ?[smhd]?", typed.strip()) else seconds(typed)


def host(typed: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[\da-fA-F:]*::[\da-fA-F:]*", typed.strip()):
        raise ValueError(
            f"'{typed}' is not a host's name or address. Give it with no port or path."
        )
    return typed.strip().lower()


def size(typed: str) -> int:
    """Read a number of bytes, such as 20GB or 1.5 GiB. Only 0 needs no unit."""
    match = re.fullmatch(r"(\d*\.?\d+) ?(?:([kmgt])(i?)b?|b)|0", typed.strip().lower())
    if not match:
        raise ValueError(f"'{typed}' is not a size with a unit, such as 20GB.")
    number, prefix, is_binary = match.groups()
    power = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}[prefix]
    return int(float(number or 0) * (1024 if is_binary else 1000) ** power)


# The same values, as the types of pydantic fields.
RequirementText = Annotated[str, AfterValidator(requirement)]
Package = Annotated[str, AfterValidator(package)]
Expression = Annotated[str, AfterValidator(expression)]
Versions = Annotated[list[Annotated[str, AfterValidator(version)]], Field(min_length=1)]
ReleaseNumber = Annotated[str, AfterValidator(_release_number)]
Moment = Annotated[datetime, BeforeValidator(lambda value: moment(str(value)))]
Device = Literal["cpu", "cuda"]
