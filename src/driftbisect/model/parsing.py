"""Reads the values that people type, in flags and in the matrix file.

Each function takes the typed text and returns the value, or raises a ValueError that says what a
right value looks like.
"""

import re
from datetime import date, datetime, time, timedelta, timezone
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field

from driftbisect.model import case_id
from driftbisect.util.errors import UsageError

OLDEST_PYTHON = 9  # the checks need 3.9
MOST_RANKS, MOST_JOBS, MOST_REPEATS = 16, 64, 1000
FEWEST_STEPS, MOST_STEPS = 8, 100_000
LONGEST_TIMEOUT = 30 * 24 * 3600
# A repository, a file with its hash, or a published wheel. Any other file could change under the
# same address, and stored results would then be wrong.
_LASTING_URL = re.compile(r"^git\+|[#&]sha256=|^https?://[^?#]*\.whl($|[?#])")


def requirement(typed: str) -> str:
    try:
        parsed = Requirement(typed)
    except InvalidRequirement:
        raise ValueError(f"'{typed}' is not a requirement, such as deepspeed==0.14.1.") from None
    if parsed.url and not _LASTING_URL.search(parsed.url):
        raise ValueError(
            f"'{typed}' must name a release, or a commit as NAME @ git+URL@REF, "
            "or a file as NAME @ URL#sha256=HASH, so that what is tested cannot change."
        )
    return str(parsed)


def package(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", typed, re.ASCII):
        raise ValueError(f"'{typed}' is not a package name, such as deepspeed.")
    return canonicalize_name(typed)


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
    try:
        if re.fullmatch(r"[\d-]+", typed):
            return datetime.combine(date.fromisoformat(typed), time(), timezone.utc) + timedelta(1)
        parsed = datetime.fromisoformat(typed.replace("Z", "+00:00"))
    except (ValueError, OverflowError):
        raise ValueError(f"'{typed}' is not a date, such as 2024-04-17.") from None
    return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).astimezone(timezone.utc)


def file_or_date(typed: str) -> Path | datetime:
    """Read a date, unless the text does not look like one or a file has that name."""
    if not re.match(r"\d+[-/.]\d+[-/.]\d+(T|\s|$)", typed) or Path(typed).exists():
        return Path(typed)
    try:
        return moment(typed)
    except ValueError as error:
        raise UsageError(str(error)) from None


def share(typed: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(%?)", typed)
    value = float(match[1]) if match else 0.0
    if match and match[2]:
        value /= 100
    if not 0 < value < 1:
        raise ValueError(f"'{typed}' is not a share between 0 and 1, such as 0.05 or 5%.")
    return value


def seconds(typed: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", typed) or not 0 < float(typed) <= LONGEST_TIMEOUT:
        raise ValueError(f"'{typed}' is not a number of seconds above 0 and within 30 days.")
    return float(typed)


def size(typed: str) -> int:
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
ReleaseNumber = Annotated[str, AfterValidator(lambda typed: str(Version(typed)))]
Moment = Annotated[datetime, BeforeValidator(lambda value: moment(str(value)))]
Device = Literal["cpu", "cuda"]
