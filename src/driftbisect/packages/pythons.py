"""Picks a Python that the packages of a date had wheels for."""

import sys
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from typing import TypeVar

from driftbisect.model.parsing import OLDEST_PYTHON
from driftbisect.packages import uv
from driftbisect.util.errors import Error, Unbuildable, UsageError

T = TypeVar("T")
# Wheels for a new Python take about nine months to appear, and stop with its support.
YOUNGEST_YEARS, OLDEST_YEARS = 0.75, 5.0
RUNNING = f"3.{sys.version_info.minor}"


class WrongPython(Unbuildable):
    """The stack cannot be installed with this Python, and might be with another."""


def require(python: str) -> str:
    """Make sure that this Python is installed, downloading it if uv can."""
    if not _available(python):
        raise _not_installed(python)
    return python


def released() -> list[str]:
    """List the Pythons that a stack can have, starting with the one nearest to our own."""
    minors = range(OLDEST_PYTHON, max(_newest(datetime.now(timezone.utc), 0), _minor(RUNNING)) + 1)
    return [f"3.{minor}" for minor in sorted(minors, key=lambda m: abs(m - _minor(RUNNING)))]


def ranked(date: datetime, installed: Iterable[str], running: str) -> list[str]:
    """Order the installed Pythons that suit the date: the running one, and then the newest.

    If none suits it, the ideal one comes first, followed by the installed ones nearest to it.
    """
    ideal = max(OLDEST_PYTHON, _newest(date, YOUNGEST_YEARS))
    minors = sorted(minor for minor in map(_minor, installed) if minor >= OLDEST_PYTHON)
    suiting = range(_newest(date, OLDEST_YEARS) + 1, _newest(date, YOUNGEST_YEARS) + 1)
    fitting = [minor for minor in reversed(minors) if minor in suiting]
    fitting.sort(key=lambda minor: minor != _minor(running))
    nearest = sorted(minors, key=lambda minor: abs(minor - ideal))
    return [f"3.{minor}" for minor in dict.fromkeys(fitting or [ideal, *nearest])]


def on_some(
    as_of: datetime | None, attempt: Callable[[str], T], allows: Callable[[str], bool] = bool
) -> T:
    """Make the attempt with each allowed Python that suits the date, until one works.

    While the Python itself is what fails, go on to the others, older ones first. Each is
    downloaded only when it is reached.
    """
    date = as_of or datetime.now(timezone.utc)
    best, ideal = ranked(date, uv.pythons(), RUNNING), _newest(date, YOUNGEST_YEARS)
    others = sorted(released(), key=lambda p: (_minor(p) > ideal, abs(_minor(p) - ideal)))
    failures: list[Unbuildable] = []
    missing = []
    for python in filter(allows, dict.fromkeys([*best, *others])):
        if python not in best and failures and not isinstance(failures[-1], WrongPython):
            break
        if not _available(python):
            missing.append(python)
            continue
        try:
            return attempt(python)
        except Unbuildable as failure:
            failures.append(failure)
    raise failures[0] if failures else _not_installed(" or ".join(missing))


def _newest(date: datetime, years: float) -> int:
    """Return N of the newest Python 3.N that is so many years old at the date."""
    # 3.N comes out in October of the year 2011 + N.
    return int((date - datetime(2011, 10, 1, tzinfo=timezone.utc)).days / 365.25 - years)


def _not_installed(python: str) -> UsageError:
    installed = ", ".join(sorted(uv.pythons(), key=_minor))
    return UsageError(
        f"Python {python} is not installed, and uv could not download it. Found: {installed}."
    )


def _available(python: str) -> bool:
    if python not in uv.pythons():
        try:
            uv.install_python(python)
        except Error:
            return False
    return python in uv.pythons()


def _minor(python: str) -> int:
    return int(python.split(".")[1])
